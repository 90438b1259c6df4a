-- The database as first released. Never change this file: later formats are steps from it.
-- Times are seconds since 1970.

-- Every object received. `current` is 0 once another with the same UIDs has replaced it, and `stored` is 0
-- once retention has deleted its file. `header` was read under the imaging options digested in `options`.
CREATE TABLE objects (
    digest TEXT PRIMARY KEY,
    series_uid TEXT NOT NULL,
    sop_uid TEXT NOT NULL,
    current INTEGER NOT NULL,
    damaged INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    options TEXT NOT NULL,
    header TEXT NOT NULL
);
CREATE INDEX objects_by_series ON objects (series_uid);
CREATE INDEX objects_by_uid ON objects (sop_uid);

-- `dirty` asks for the series' cases to be worked out again. `senders` lists AE titles and addresses as JSON.
CREATE TABLE series (
    uid TEXT PRIMARY KEY,
    senders TEXT NOT NULL,
    arrived REAL NOT NULL,
    dirty INTEGER NOT NULL DEFAULT 1,
    stored INTEGER NOT NULL DEFAULT 1
) WITHOUT ROWID;
CREATE INDEX dirty_series ON series (arrived) WHERE dirty;
CREATE INDEX stored_series ON series (arrived) WHERE stored;

-- Series that share a link (a study, a frame of reference, a reference from a mask) are assembled together.
CREATE TABLE links (link TEXT, series_uid TEXT, PRIMARY KEY (link, series_uid)) WITHOUT ROWID;
CREATE INDEX links_by_series ON links (series_uid);

-- `inputs` digests the case's images and masks as IMAGES/MASKS, and `tried` is what it was at the last outcome.
-- A series that gives no case has a row with an empty route, which says why.
-- A waiting or queued case starts at `due`, or never if that is null.
CREATE TABLE cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    route TEXT NOT NULL,
    key TEXT NOT NULL,
    patient_id TEXT NOT NULL,
    series_uid TEXT NOT NULL,
    title TEXT NOT NULL,
    inputs TEXT NOT NULL,
    tried TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL CHECK (state IN ('waiting', 'queued', 'running', 'done', 'failed', 'skipped')),
    reason TEXT NOT NULL,
    due REAL,
    attempts INTEGER NOT NULL DEFAULT 0,
    updated REAL NOT NULL,
    UNIQUE (route, key)
);
CREATE INDEX cases_by_state ON cases (state, updated);
CREATE INDEX cases_by_due ON cases (due) WHERE due IS NOT NULL;

CREATE TABLE uses (
    series_uid TEXT,
    case_id INTEGER REFERENCES cases ON DELETE CASCADE,
    PRIMARY KEY (series_uid, case_id)
) WITHOUT ROWID;
CREATE INDEX uses_by_case ON uses (case_id);

CREATE TABLE configs (id TEXT PRIMARY KEY, yaml TEXT NOT NULL);

-- A result is current until `ended`. `extraction` and `finishing` digest the two halves of its chain.
CREATE TABLE results (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL,
    case_id INTEGER NOT NULL,
    route TEXT NOT NULL,
    patient_id TEXT NOT NULL,
    created REAL NOT NULL,
    inputs TEXT NOT NULL,
    config_id TEXT NOT NULL REFERENCES configs,
    model_id TEXT,
    extraction TEXT NOT NULL,
    finishing TEXT NOT NULL,
    rois TEXT NOT NULL,
    status TEXT NOT NULL,
    scanner TEXT NOT NULL,
    protocol TEXT NOT NULL,
    drift REAL,
    supersedes INTEGER REFERENCES results,
    ended REAL,
    why_ended TEXT
);
CREATE UNIQUE INDEX one_current_result ON results (case_id) WHERE ended IS NULL;
CREATE INDEX results_by_case ON results (case_id);
CREATE INDEX results_by_chain ON results (route, extraction, finishing) WHERE ended IS NULL;
CREATE INDEX results_by_scanner ON results (scanner, route) WHERE ended IS NULL;
CREATE INDEX uncorrected_results ON results (id) WHERE ended IS NULL AND status GLOB 'not corrected*';
CREATE INDEX results_by_patient ON results (patient_id);
CREATE INDEX results_in_export_order ON results (route, patient_id);

-- A result's rows before and after its model, and the rest of its record, each as zlib-compressed JSON.
CREATE TABLE contents (
    result_id INTEGER PRIMARY KEY REFERENCES results,
    raw BLOB NOT NULL,
    finished BLOB NOT NULL,
    record BLOB NOT NULL
);

CREATE TABLE pictures (
    result_id INTEGER REFERENCES results,
    position INTEGER,
    png BLOB NOT NULL,
    PRIMARY KEY (result_id, position)
);

-- `output` is the plugin's name, a space, and a digest of its options.
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY,
    result_id INTEGER NOT NULL REFERENCES results,
    route TEXT NOT NULL,
    output TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'failed', 'cancelled')),
    reason TEXT NOT NULL DEFAULT '',
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL
);
CREATE INDEX deliveries_by_state ON deliveries (state, due);
CREATE INDEX deliveries_by_result ON deliveries (result_id);

-- The files of watched folders as they were last taken. `problem` says why one could not be.
CREATE TABLE watched (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, problem TEXT) WITHOUT ROWID;
CREATE INDEX watched_problems ON watched (problem) WHERE problem IS NOT NULL;

-- The chains that the node last started with, and what it has to tell its administrator.
CREATE TABLE routes (
    name TEXT PRIMARY KEY,
    extraction TEXT NOT NULL,
    finishing TEXT NOT NULL,
    config_id TEXT NOT NULL
);
CREATE TABLE notices (text TEXT NOT NULL);
