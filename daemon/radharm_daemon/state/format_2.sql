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
