"""A model as the document that its file holds, and back. `file/__init__.py` lists the document's keys."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from radharm.errors import InputError
from radharm.model.chain import Chain
from radharm.model.file import archive
from radharm.model.file.steps import file_name, restore_step, store_step
from radharm.model.groups import WHOLE, Layout, Long, Wide
from radharm.model.images import ImageChain
from radharm.model.migrations import migrated
from radharm.version import __version__

_Model = TypeVar("_Model")

_STORED_AS_THEY_ARE = (
    "features",
    "builds_on",
    "parent",
    "rules",
    "roi_origins",
    "training_tables",
    "named_tables",
)


def to_document(model: Any) -> dict[str, Any]:
    """Give what the model's file holds."""
    # Named groups are stored under `parts`, and the keys of a plain table's chain are then empty.
    chain = model.chains.get(WHOLE, Chain([], []))
    document = {
        "radharm_version": __version__,
        "id": model.id,
        **chain.stored(),
        **{key: getattr(model, key) for key in _STORED_AS_THEY_ARE},
        "reading": _without_folders(model.reading),
    }
    if model.images:
        document["image_steps"] = list(map(store_step, model.images.steps))
        document["images_id"] = model.images.id
        document["images_extend"] = list(model.images.extends)
    if WHOLE not in model.chains:
        fitted = {name: own for name in model.chains if (own := model.of_group(name))}
        document["parts"] = stored_groups(model, {name: to_document(own) for name, own in fitted.items()})
    return document


def read_model(make: Callable[..., _Model], path: Path) -> _Model:
    """Open a model file of any release. `make` builds the model from its fields."""
    stored = archive.read(path)
    try:
        return _from_document(make, migrated(stored), path)
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{path}: the model file is damaged, or its plugins have changed: {error!r}"
        ) from error


def _from_document(make: Callable[..., _Model], saved: dict[str, Any], path: Path) -> _Model:
    whole_paths = saved["whole_paths"]
    images = ImageChain()
    if saved.get("image_steps"):
        steps = [restore_step(step, path, whole_paths) for step in saved["image_steps"]]
        images = ImageChain(steps, saved["images_id"], saved["images_extend"])
    if "parts" in saved:
        groups, chains = saved["parts"], {}
        layout: Layout = Long(groups["column"]) if groups["column"] else Wide()
        for name, features in groups["features"].items():
            if name in groups["unfitted"]:
                chains[name] = Chain([], features, failure=groups["unfitted"][name])
            else:
                chains[name] = Chain.restore(groups["models"][name], path, whole_paths)
    else:
        layout, chains = Layout(), {WHOLE: Chain.restore(saved, path, whole_paths)}
    model = make(
        chains,
        layout=layout,
        images=images,
        reading=saved["reading"] if whole_paths else _without_folders(saved["reading"]),
        folder=path.absolute().parent,
        **{key: saved[key] for key in _STORED_AS_THEY_ARE},
    )
    # This fills the cache of `Model.id`. An upgraded state would give another digest.
    vars(model)["id"] = saved["id"]
    return model


def stored_groups(model: Any, chains: dict[str, Any]) -> dict[str, Any]:
    """Describe a model's named groups, with `chains` standing for their fits."""
    features = {name: chain.features for name, chain in model.chains.items()}
    return {"column": model.layout.column, "features": features, "models": chains, "unfitted": model.unfitted}


def _without_folders(reading: dict[str, Any]) -> dict[str, Any]:
    joins = [{**join, "table": file_name(join["table"])} for join in reading.get("join", ())]
    return {**reading, "join": joins}
