"""The batches that a route's model has not seen: how many rows the node holds, and how to adopt them."""

import re
from collections import Counter
from functools import lru_cache
from itertools import count
from pathlib import Path

import yaml

from radharm_daemon.core import (
    ADOPTABLE,
    RadharmError,
    adoption_advice,
    file_state,
    load_model,
)
from radharm_daemon.monitor.attention import shell_word
from radharm_daemon.state.database import Database
from radharm_daemon.state.lists import refused_rows, rows_after_open_changes
from radharm_daemon.state.routes import config_of_route

MOST_NOTICES = 10
_THEN = "Then name the new file as the route's model, restart the node and run `radharm retry --outdated`."


def adoption_notices(database: Database) -> list[str]:
    """A notice for each unseen batch of each route, those with the most rows first."""
    gathered = Counter[tuple[str, str]]()
    needs_images, subjects = set(), {}
    for route, status, rows, inserts, patients, corrects_images in refused_rows(database, *ADOPTABLE):
        gathered[route, status] = rows
        subjects[route, status] = {"patients": patients, "ROIs in a scan": inserts}
        if corrects_images:
            needs_images.add(route)
    notices = []
    for (route, status), rows in gathered.most_common(MOST_NOTICES):
        reason, source = adoption_advice(status)
        if route in needs_images and not source:
            # A model with image correctors takes no raw features.
            source = "from its images"
        # The page shows text between backticks as a command, which a label from a header must not become.
        reason = reason.replace("`", "'")
        how = _how_to_adopt(route, _model_of(database, route), source, subjects[route, status])
        notices.append(
            f"The route {route!r} has gathered {_rows(rows)} whose {reason.removeprefix('its ')}. {how}"
        )
    return notices + _notices_of_changes(database)


def _notices_of_changes(database: Database) -> list[str]:
    """A notice for each route, about its largest batch. One adoption takes all that are large enough."""
    batches = sorted(rows_after_open_changes(database), key=lambda batch: batch.patients)
    notices = []
    for route, batch in {batch.route: batch for batch in batches}.items():
        # Images do not show that they came after a change, and such a model takes no raw features.
        how = "Undo the change at the machine, or fit the model again with such scans."
        if not batch.corrects_images:
            subjects = {"patients": batch.patients, "ROIs in a scan": batch.most_rows_in_a_result}
            how = _how_to_adopt(route, _model_of(database, route), "", subjects)
        rows = _rows(batch.row_count)
        notices.append(f"The route {route!r} has a batch of {rows} from after a change of a machine. {how}")
    return notices


def _rows(number: int) -> str:
    return "1 row" if number == 1 else f"{number:,} rows"


def _how_to_adopt(route: str, model: Path, source: str, subjects: dict[str, int]) -> str:
    """`source` is what the status says that the batch is adopted from; empty if its rows are enough."""
    old, new = shell_word(model), shell_word(next_file(model, model.parent))
    if source:
        return (
            f"To adopt it {source}, put the scans in a folder and run "
            f"`radharm adopt {old} FOLDER -o {new}`. {_THEN}"
        )
    for kind, needed in _subjects_needed(model):
        if subjects[kind] < needed:
            return f"It can be adopted once it has {needed} {kind}; it has {subjects[kind]}."
    return f"To adopt it, run `{export_command(route)}` and `radharm adopt {old} raw.csv -o {new}`. {_THEN}"


def export_command(route: str) -> str:
    """The command that writes the table from which a route's model adopts."""
    return f"radharm export --raw --route {shell_word(route)} -o raw.csv"


def next_file(model: Path, folder: Path) -> Path:
    """Find a free name in a folder: `lung.rhm` is followed by `lung-adopted-1.rhm`, and that by `-2`."""
    earlier = re.fullmatch(r"(.*)-adopted-(\d+)", model.stem)
    stem, first = (earlier[1], int(earlier[2]) + 1) if earlier else (model.stem, 1)
    files = (folder / f"{stem}-adopted-{number}.rhm" for number in count(first))
    return next(file for file in files if not file.exists())


def _subjects_needed(model: Path) -> list[tuple[str, int]]:
    """What each step counts in a batch, and how many it adopts from; empty if the file cannot be read."""
    try:
        return _min_batch_sizes(model, file_state(model))
    except (OSError, RadharmError):
        return []


# The page and the metrics ask again and again. `state` makes a changed file be read anew.
@lru_cache
def _min_batch_sizes(model: Path, state: tuple[int, ...]) -> list[tuple[str, int]]:
    return load_model(model).subjects_to_adopt()


def _model_of(database: Database, route: str) -> Path:
    """The route's model file, or a placeholder."""
    config = yaml.safe_load(config_of_route(database, route) or "{}")
    for entry in config.get("routes", []):
        if entry.get("model"):
            return Path(entry["model"])
    return Path("MODEL")
