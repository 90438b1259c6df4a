-- The step from format 3 to format 4.

-- A result is `watched` once it has been compared with the earlier scans of its machine and protocol.
-- `change` labels the last change of that machine before its scan, and is empty if there was none. All results
-- after one change have the same `what_changed` and `verdict`. That is `absorbed` if the change does the
-- features no harm, `adopted` if the model has a batch for it, and else `open`. `judged` is to the verdict what
-- `assessed` is to the status.
ALTER TABLE results ADD COLUMN watched INTEGER NOT NULL DEFAULT 0;
ALTER TABLE results ADD COLUMN change TEXT NOT NULL DEFAULT '';
ALTER TABLE results ADD COLUMN what_changed TEXT NOT NULL DEFAULT '';
ALTER TABLE results ADD COLUMN verdict TEXT NOT NULL DEFAULT '';
ALTER TABLE results ADD COLUMN judged TEXT NOT NULL DEFAULT '';
CREATE INDEX unwatched_results ON results (route) WHERE ended IS NULL AND NOT watched;
CREATE INDEX results_after_changes ON results (route, judged) WHERE ended IS NULL AND change != '';
