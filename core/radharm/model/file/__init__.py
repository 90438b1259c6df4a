"""The `.rhm` file: its archive, and the fitted steps in it.

The main keys of `model.json`:

- `format`, `format_version`, `radharm_version`: `radharm-model`, `3`, and the release that wrote it.
- `id`: The model's ID, as in `harmonized_by`. A file that was edited is refused. Format 1 has no checksum,
  so only its features and its arrays' shapes are checked.
- `steps`: For each corrector: `use`, `package`, `version`, `options`, and its `state`, where `seen_` has
  the batches and parameter ranges.
- `features`: The columns that it corrects.
- `extraction`: The training rows' `extraction_settings`, or pyradiomics'
  `diagnostics_Configuration_Settings`. Rows that state other settings are refused.
- `builds_on`: The training rows' `harmonized_by`. A table with another is refused, so nothing is harmonized
  twice by accident.
- `reading`: The config's `features`, `exclude`, `missing` and `join`. A file is given by its name alone.
- `typical`: Each harmonized feature's median and robust SD, for the node's drift plots.

A value that JSON lacks is written `{"$": KIND, "value": ...}`, where the kind is `array` (the name of a
`.npy` member), `float` (NaN or infinity), `tuple`, `dict` (keys that are not text), `objects`, `series` or
`frame`.

The other keys, which format 1 lacks:

- `checksum`: a digest of the rest of the file. If it does not fit, the file is refused.
- `state_versions`, in each step: the versions of its `state`. An older state is upgraded on opening.
- `parts`: only if the groups have names. `steps` is then empty. It has a long table's `column`, each
  group's `features`, why groups are `unfitted`, and in `models` each chain, with the keys of a plain model.
- `image_steps`, `images_id`, `images_extend`: only with image correctors. They hold their entries, as in
  `steps`; the `harmonized_by` of their output; and the `images_id` of each model that `adopt` extended.
- `rules`: the config keys by which scans are measured.
- `typical_by_roi`: as `typical`, for each ROI that a segmenter made in several scans.
- `typical_volumes`: the median of each volume column, if the training rows had one.
- `outcomes`: how many training rows had each class of the config's `target`, if it named one.
- `roi_origins`: the training rows' `roi_origin` values. Without the key, they count as `drawn`.
- `exposure_sources`: the training rows' `acq_exposure_source`. If they all used mA x time, or the key is
  absent, the model takes mA x time as the exposure of helical GE scans too.
- `protocols`: the training rows' scanners and main scan parameters.
- `parent`, `adoptions`: for a model from `adopt`, the ID of the one that it extends. Each adoption has its
  `parent`, the `batches` and `image_batches` that each step gained, and their `protocols`.
- `training_tables`: for each table that it learned from, one digest of all its features, with its number
  of rows. So `run --model` can leave such a table out of its test of the model.
- `named_tables`: the same for each name in `source_table`. In place of these two, format 2 has a digest of
  each row, in `training_rows` and `rows_of_tables`.
"""
