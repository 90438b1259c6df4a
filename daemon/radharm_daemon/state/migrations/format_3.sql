-- The step from format 2 to format 3.

-- The key's columns come first: otherwise SQLite 3.40's `integrity_check` finds null values that are not there.
ALTER TABLE sources RENAME TO former_sources;
CREATE TABLE sources (
    uid TEXT,
    result_id INTEGER REFERENCES results,
    patient_id TEXT NOT NULL,
    PRIMARY KEY (uid, result_id)
) WITHOUT ROWID;
INSERT INTO sources SELECT uid, result_id, patient_id FROM former_sources;
DROP TABLE former_sources;

-- The people under each PatientID, which is `written_id`. Other tables but `fetches` know them by `patient_id`.
-- A person whose traits were corrected has a row for each version. No birth date is kept: it is read from the
-- object with the digest `witness`, until retention deletes that.
CREATE TABLE people (
    id INTEGER PRIMARY KEY,
    written_id TEXT NOT NULL,
    patient_id TEXT NOT NULL,
    issuer TEXT NOT NULL DEFAULT '',
    sex TEXT NOT NULL DEFAULT '',
    witness TEXT NOT NULL DEFAULT ''
);
CREATE INDEX people_by_written_id ON people (written_id);
CREATE INDEX people_by_patient ON people (patient_id);
INSERT INTO people (written_id, patient_id, witness)
SELECT patient_id, patient_id, coalesce((
    SELECT digest FROM objects WHERE patient_id = known.patient_id AND stored AND current AND NOT damaged
    ORDER BY instr(header, '"kind":"image"') > 0 DESC, rowid DESC LIMIT 1
), '')
FROM (SELECT DISTINCT patient_id FROM objects WHERE patient_id != '') known;
