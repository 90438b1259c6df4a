"""The batches that a route's model has not seen: how many rows the node holds, and how to adopt them."""

import shlex
from collections import Counter

import yaml

from radharm.columns import ADOPT_HINT, NOT_CORRECTED
from radharm_daemon.state.database import Database

MOST_NOTICES = 10

# `rois` lists a result's rows, separated by commas.
_UNSEEN = """
    SELECT route, status, sum(1 + (length(rois) - length(replace(rois, ', ', ''))) / 2) AS gathered,
        max((SELECT matched IS NOT NULL FROM contents WHERE result_id = results.id)) AS corrects_images
    FROM results INDEXED BY uncorrected_results
    WHERE ended IS NULL AND status GLOB 'not corrected*' AND instr(status, ?)
    GROUP BY route, status
"""
_ROUTE_CONFIG = "SELECT yaml FROM routes JOIN configs ON configs.id = config_id WHERE name = ?"


def adoption_notices(database: Database) -> list[str]:
    """A notice for each unseen batch of each route, those with the most rows first."""
    gathered = Counter[tuple[str, str]]()
    needs_images = set()
    for route, status, rows, corrects_images in database.execute(_UNSEEN, [ADOPT_HINT]):
        gathered[route, status] = rows
        if corrects_images:
            needs_images.add(route)
    notices = []
    for (route, status), rows in gathered.most_common(MOST_NOTICES):
        reason, _, source = status.removeprefix(NOT_CORRECTED).partition(ADOPT_HINT)
        if route in needs_images and not source:
            # A model with image correctors takes no raw features.
            source = "from its images"
        # The page shows text between backticks as a command, which a label from a header must not become.
        reason = reason.replace("`", "'")
        counted = "1 row" if rows == 1 else f"{rows:,} rows"
        how = _how_to_adopt(route, _model_of(database, route), source.strip())
        notices.append(
            f"The route {route!r} has gathered {counted} whose {reason.removeprefix('its ')}. {how} "
            "Then give the route that model."
        )
    return notices


def _how_to_adopt(route: str, model: str, source: str) -> str:
    """`source` is what the status says that the batch is adopted from; empty if its rows are enough."""
    if source:
        return f"To adopt it {source}, run `radharm adopt {model} FOLDER -o adopted.rhm` on those scans."
    return (
        f"To adopt it, run `radharm export --raw --route {shlex.quote(route)} -o raw.csv` "
        f"and `radharm adopt {model} raw.csv -o adopted.rhm`."
    )


def _model_of(database: Database, route: str) -> str:
    """The route's model file as a word of a command."""
    for (config,) in database.execute(_ROUTE_CONFIG, [route]):
        for entry in yaml.safe_load(config).get("routes", []):
            if entry.get("model"):
                return shlex.quote(entry["model"])
    return "MODEL"
