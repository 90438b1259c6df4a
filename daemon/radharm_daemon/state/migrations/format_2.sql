-- The step from format 1 to format 2.

-- A result's `status` and `drift` follow the present model: `assessed` digests the model and tables that they
-- were last worked out with. `machine` is null until the header of the result's first image has been looked
-- at. `study_date` and `study_time` are ISO text, and empty where that header has none.
ALTER TABLE results ADD COLUMN assessed TEXT NOT NULL DEFAULT '';
ALTER TABLE results ADD COLUMN machine TEXT;
ALTER TABLE results ADD COLUMN study_date TEXT NOT NULL DEFAULT '';
ALTER TABLE results ADD COLUMN study_time TEXT NOT NULL DEFAULT '';
ALTER TABLE results ADD COLUMN series_description TEXT NOT NULL DEFAULT '';
CREATE INDEX results_by_assessment ON results (route, assessed) WHERE ended IS NULL;
CREATE INDEX done_with_remarks ON cases (updated) WHERE state = 'done' AND reason != '';

-- An object is known by its UIDs and its patient. `checksum` is of an image's pixel data, `source` digests the
-- watched file that it came from, and a `dismissed` mask is left out of all cases.
ALTER TABLE objects ADD COLUMN patient_id TEXT NOT NULL DEFAULT '';
ALTER TABLE objects ADD COLUMN is_mask INTEGER NOT NULL DEFAULT 0;
ALTER TABLE objects ADD COLUMN checksum INTEGER;
ALTER TABLE objects ADD COLUMN source TEXT NOT NULL DEFAULT '';
ALTER TABLE objects ADD COLUMN dismissed INTEGER NOT NULL DEFAULT 0;
UPDATE objects SET
    patient_id = header_tag(header, 'PatientID'),
    is_mask = instr(header, '"kind":"rtstruct"') OR instr(header, '"kind":"seg"');
CREATE INDEX objects_by_patient ON objects (patient_id, series_uid);

-- A dirty series is planned once nothing has come for `pause` seconds. The object `awaited` cuts that short.
ALTER TABLE series ADD COLUMN pause REAL NOT NULL DEFAULT 0;
ALTER TABLE series ADD COLUMN awaited TEXT NOT NULL DEFAULT '';

-- `extraction` digests the settings of a case's last outcome, which may have left no result.
ALTER TABLE cases ADD COLUMN extraction TEXT NOT NULL DEFAULT '';
-- A series that is skipped since its study's masks are for others may yet get its own.
ALTER TABLE cases ADD COLUMN awaits_mask INTEGER NOT NULL DEFAULT 0;
UPDATE cases SET awaits_mask = 1
WHERE state = 'skipped' AND (reason GLOB '*masks are for other series*' OR reason GLOB '*none of the named sequences*');

-- The series and masks that a result was made from, and whose they are now: a corrected ID changes `patient_id`.
CREATE TABLE sources (
    uid TEXT,
    patient_id TEXT NOT NULL,
    result_id INTEGER REFERENCES results,
    PRIMARY KEY (uid, result_id)
) WITHOUT ROWID;
INSERT INTO sources
SELECT series_uid, results.patient_id, results.id FROM results JOIN cases ON cases.id = case_id;
-- The roles of the raw rows' columns, as zlib-compressed JSON. Null for a result that format 1 stored.
ALTER TABLE contents ADD COLUMN roles BLOB;
-- The raw rows after a model's image correctors, stored as `raw` is. Null without such a model.
ALTER TABLE contents ADD COLUMN matched BLOB;
-- `to_resend` is null unless a transfer of the series once broke off. It then counts the objects that must
-- come again before the series is trusted. A new object shows that the sender has resumed, and sets it to 0.
ALTER TABLE series ADD COLUMN to_resend INTEGER;
-- A result names one predecessor in `supersedes`. Any further one names that result in `merged_into`.
ALTER TABLE results ADD COLUMN merged_into INTEGER REFERENCES results;
CREATE INDEX results_by_merger ON results (merged_into) WHERE merged_into IS NOT NULL;
CREATE INDEX results_by_predecessor ON results (supersedes) WHERE supersedes IS NOT NULL;
-- Format 1 skipped all PET. It is planned again, so that a route can take it.
UPDATE series SET dirty = 1
WHERE stored AND uid IN (SELECT key FROM cases WHERE state = 'skipped' AND reason GLOB 'modality PT has no *');

-- The series to fetch from the PACS. A series is `wanted` when a mask of `mask_series` names it, and then has
-- that mask's `study_uid`. A query makes it `found`, with its own study and the number of objects `expected`
-- (0 if the PACS does not tell), or `absent`, or `unrouted` if no route has a use for it. `radharm fetch` adds
-- series as `found`. `reason` says why the last attempt failed, and the next is at `due`, or never if null.
-- Only a mask that comes after `mask_arrived` has a series asked for anew.
CREATE TABLE fetches (
    series_uid TEXT PRIMARY KEY,
    study_uid TEXT NOT NULL,
    patient_id TEXT NOT NULL,
    mask_series TEXT NOT NULL,
    mask_arrived REAL NOT NULL DEFAULT 0,
    state TEXT NOT NULL CHECK (state IN ('wanted', 'found', 'done', 'absent', 'unrouted')),
    expected INTEGER NOT NULL,
    reason TEXT NOT NULL DEFAULT '',
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL,
    updated REAL NOT NULL
);
CREATE INDEX fetches_by_mask ON fetches (mask_series);
CREATE INDEX fetches_by_due ON fetches (due) WHERE due IS NOT NULL;
-- The PACS that the node last started with, if any.
CREATE TABLE pacs (name TEXT NOT NULL);
