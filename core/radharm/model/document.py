"""A fitted chain as the content of its file, and back.

docs/reference.md describes the main keys of `model.json`. These are the others, which format 1 lacks:

- `checksum`: a digest of the rest of the file. If it does not fit, the file is refused.
- `state_versions`, in each step: the versions of its `state`. An older state is upgraded on opening.
- `parts`: only if each sequence was fitted by itself. `models` in it has each one's content, with the
  same keys as a whole model. `steps` is then empty.
- `image_steps`, `images_id`, `images_extend`: only with image correctors. They hold their entries, as in
  `steps`; the `harmonized_by` of their output; and the `images_id` of each model that `adopt` extended.
- `rules`: the config keys by which scans are measured.
- `typical_by_roi`: as `typical`, for each ROI that a segmenter made in several scans.
- `typical_volumes`: the median of each volume column, if the training rows had one.
- `roi_origins`: the training rows' `roi_origin` values. Without the key, they count as `drawn`.
- `exposure_sources`: the training rows' `acq_exposure_source`. If they all used mA x time, or the key is
  absent, the model takes mA x time as the exposure of helical GE scans too.
- `protocols`: the training rows' scanners and main scan parameters.
- `parent`, `adoptions`: for a model from `adopt`, the ID of the one that it extends. Each adoption has its
  `parent`, the `batches` and `image_batches` that each step gained, and their `protocols`.
- `training_rows`: a 64-bit digest of each training row's features, so that `run --model` can leave those
  rows out of its test of the model.
- `rows_of_tables`: the same digests for each name in `source_table`.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from radharm.data.columns import DRAWN
from radharm.model.adoption import Adoption
from radharm.model.file.steps import file_name, restore_step, store_step
from radharm.model.fitted import Chain, FittedChain
from radharm.model.groups.layouts import Parts
from radharm.model.images import (
    ImageChain,
)
from radharm.version import __version__


def to_document(chain: FittedChain) -> dict[str, Any]:
    """What the model's file holds."""
    document = {
        "radharm_version": __version__,
        "id": chain.id,
        "features": chain.features,
        "extraction": chain.extraction,
        "builds_on": chain.builds_on,
        "reading": _without_folders(chain.reading),
        "rules": chain.rules,
        "typical": chain.typical,
        "typical_by_roi": chain.typical_by_roi,
        "roi_origins": chain.roi_origins,
        "protocols": chain.protocols,
        "exposure_sources": chain.exposure_sources,
        "parent": chain.parent,
        "adoptions": [asdict(adoption) for adoption in chain.adoptions],
        "training_rows": chain.training_rows,
        "steps": [store_step(step) for step in chain.steps],
    }
    if chain.typical_volumes:
        document["typical_volumes"] = chain.typical_volumes
    if chain.rows_of_tables:
        document["rows_of_tables"] = chain.rows_of_tables
    if chain.images:
        document["image_steps"] = [store_step(step) for step in chain.images.steps]
        document["images_id"] = chain.images.id
        document["images_extend"] = list(chain.images.extends)
    if chain.parts:
        models = {name: to_document(model) for name, model in chain.parts.models.items()}
        document |= {"steps": [], "parts": {**vars(chain.parts), "models": models}}
    return document


def from_document(kind: type[Chain], saved: dict[str, Any], path: Path, format_version: int) -> Chain:
    """Make a model, or one of its parts, from what its file holds."""
    image_steps = [
        restore_step("corrector", step, path, format_version) for step in saved.get("image_steps", [])
    ]
    images = ImageChain(image_steps)
    if image_steps:
        images = ImageChain(image_steps, saved["images_id"], saved["images_extend"])
    steps, parts = [restore_step("corrector", step, path, format_version) for step in saved["steps"]], None
    if "parts" in saved:
        models = {
            name: from_document(kind, part, path, format_version)
            for name, part in saved["parts"]["models"].items()
        }
        parts = Parts(**{**saved["parts"], "models": models})
        steps = parts.steps
    model = kind(
        parts=parts,
        images=images,
        steps=steps,
        features=saved["features"],
        extraction=saved["extraction"],
        builds_on=saved["builds_on"],
        reading=saved["reading"] if format_version == 1 else _without_folders(saved["reading"]),
        rules=dict(saved.get("rules", {})),
        folder=path.absolute().parent,
        typical=saved["typical"],
        typical_by_roi=saved.get("typical_by_roi", {}),
        typical_volumes=saved.get("typical_volumes", {}),
        roi_origins=saved.get("roi_origins", [DRAWN]),
        training_rows=saved.get("training_rows"),
        rows_of_tables=saved.get("rows_of_tables", {}),
        protocols=saved.get("protocols", {}),
        exposure_sources=saved.get("exposure_sources"),
        adoptions=[Adoption(**adoption) for adoption in saved.get("adoptions", [])],
    )
    # This fills the cache of `Model.id`. An upgraded state would give another digest.
    vars(model)["id"] = saved["id"]
    return model


def _without_folders(reading: dict[str, Any]) -> dict[str, Any]:
    joins = [{**join, "table": file_name(join["table"])} for join in reading.get("join", ())]
    return {**reading, "join": joins}
