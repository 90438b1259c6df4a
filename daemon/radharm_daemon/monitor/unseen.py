"""The batches that a route's model has not seen: how many rows the node holds, and how to adopt them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import yaml

from radharm_daemon.core import (
    ADOPTABLE,
    RadharmError,
    adoption_advice,
    counted,
    file_state,
    listed,
    load_model,
    shell_word,
)
from radharm_daemon.state.changes import changes_found
from radharm_daemon.state.database import Database
from radharm_daemon.state.lists import Refused, refused_rows, rows_after_open_changes
from radharm_daemon.state.routes import config_of_route

MOST_NOTICES = 10
_THEN = "Then name the new file as the route's model, restart the node and run `radharm retry --outdated`."
_FROM_IMAGES = "from its images"
_WITHOUT_BATCHES = (
    "Its model has no step that adopts batches. Undo the change at the machine, "
    "or fit a model with one, such as kernel_match or adaptive."
)


class _Needs(NamedTuple):
    """What a model adopts from. `subjects` has what each step counts in a batch, and how many it needs."""

    subjects: Sequence[tuple[str, int]] = ()
    images: bool = False
    has_batches: bool = True


def adoption_notices(database: Database) -> list[str]:
    """A notice for each unseen batch of each route, those with the most rows first."""
    largest_first = sorted(refused_rows(database, *ADOPTABLE), key=lambda batch: -batch.row_count)
    notices = []
    for batch in largest_first[:MOST_NOTICES]:
        reason, source = adoption_advice(batch.status)
        reason = _as_text(reason).removeprefix("its ")
        how = _how_to_adopt(batch, _model_of(database, batch.route), source)
        notices.append(
            f"The route {batch.route!r} has gathered {counted(batch.row_count, 'row')} whose {reason}. {how}"
        )
    return notices + _notices_of_changes(database)


def _as_text(label: str) -> str:
    """The page shows text between backticks as a command, which a label from a header must not become."""
    return label.replace("`", "'")


def _notices_of_changes(database: Database) -> list[str]:
    """A notice for each route, with advice for its largest batch. One adoption takes all large ones."""
    batches = sorted(rows_after_open_changes(database), key=lambda batch: batch.patients)
    machines = {
        change["change"]: change["machine"] or change["scanner"] for change in changes_found(database)
    }
    notices = []
    for route, batch in {batch.route: batch for batch in batches}.items():
        model = _model_of(database, route)
        how = _how_to_adopt(batch, model, "") if _needs_of(model).has_batches else _WITHOUT_BATCHES
        own = [
            f"{counted(one.row_count, 'row')} of {machines[one.status]}"
            for one in batches
            if one.route == route
        ]
        notices.append(f"The route {route!r} has {_as_text(listed(own))} from after a change. {how}")
    return notices


def _how_to_adopt(batch: Refused, model: Path, source: str) -> str:
    """`source` is what the status says that the batch is adopted from; empty if its rows are enough."""
    old, new = shell_word(model), shell_word(next_file(model, model.parent))
    needs = _needs_of(model)
    subjects = {"patients": batch.patients, "ROIs in a scan": batch.most_rows_in_a_result}
    if source not in ("", _FROM_IMAGES):
        return (
            f"To adopt it {source}, put the scans in a folder and run "
            f"`radharm adopt {old} FOLDER -o {new}`. {_THEN}"
        )
    for kind, needed in () if source else needs.subjects:
        if subjects[kind] < needed:
            return f"It can be adopted once it has {needed} {kind}; it has {subjects[kind]}."
    from_table, from_images = adoption_starts(batch.route)
    if source or needs.images:
        return f"To adopt it {_FROM_IMAGES}, {from_images}-o {new}`. {_THEN}"
    return f"To adopt it, {from_table}{old} raw.csv -o {new}`. {_THEN}"


def adoption_starts(route: str) -> tuple[str, str]:
    """How the commands start that adopt from a route's table, and from its images."""
    name = shell_word(route)
    return (
        f"run `radharm export --raw --route {name} -o raw.csv` and `radharm adopt ",
        f"run `radharm extend {name} ",
    )


def next_file(model: Path, folder: Path) -> Path:
    """Find a free name in a folder: `lung.rhm` is followed by `lung-adopted-1.rhm`, and that by `-2`."""
    earlier = re.fullmatch(r"(.*)-adopted-(\d+)", model.stem)
    stem, first = (earlier[1], int(earlier[2]) + 1) if earlier else (model.stem, 1)
    files = (folder / f"{stem}-adopted-{number}.rhm" for number in count(first))
    return next(file for file in files if not file.exists())


def _needs_of(model: Path) -> _Needs:
    try:
        return _read_needs(model, file_state(model))
    except (OSError, RadharmError):
        return _Needs()


# The page and the metrics ask again and again. `state` makes a changed file be read anew.
@lru_cache
def _read_needs(file: Path, state: tuple[int, ...]) -> _Needs:
    model = load_model(file)
    has_batches = any(hasattr(step, "known_batches") for step in model.steps)
    has_batches |= any(hasattr(step, "batches_") for step in model.images.steps)
    return _Needs(model.subjects_to_adopt(), bool(model.images), has_batches)


def _model_of(database: Database, route: str) -> Path:
    """The route's model file, or a placeholder."""
    config = yaml.safe_load(config_of_route(database, route) or "{}")
    for entry in config.get("routes", []):
        if entry.get("model"):
            return Path(entry["model"])
    return Path("MODEL")
