"""`run`, `audit` and `compare`: the jobs that combine extraction, models, evaluation and reports."""
