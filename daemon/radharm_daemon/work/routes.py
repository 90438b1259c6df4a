"""The node's routes: which series each takes, its recipe, and its outputs."""

from __future__ import annotations

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from radharm_daemon.config import NodeConfig, RouteOptions
from radharm_daemon.core import (
    EXTRAPOLATED,
    HARMONIZED_BY,
    MACHINE_CHANGE,
    MARKED_ID,
    MODALITIES,
    NOT_CORRECTED,
    OK,
    STATUS,
    ColumnRoles,
    InputError,
    Model,
    Recipe,
    Step,
    Tags,
    build,
    is_refused,
    matches,
    matching,
    package_of,
    text,
)
from radharm_daemon.state.database import open_database
from radharm_daemon.state.objects import marked_ids
from radharm_daemon.state.results import Row
from radharm_daemon.state.routes import Fingerprints

log = logging.getLogger(__name__)

NOT_MATCHED = (
    f"{NOT_CORRECTED}the scan has not been through this model's image correctors. "
    "`radharm retry --outdated` does that, if the node still has the images"
)
#: In the rows after image correctors: the change of the machine whose batch they were corrected as.
MATCHED_AS_CHANGE = f"matched_as_{MACHINE_CHANGE}"
AFTER_A_CHANGE = "scanned after a change of its machine that the model does not absorb"


def digest(*parts: Any) -> str:
    """Return a short digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Route:
    """A route of the config, ready to run.

    Attributes:
        options: The route's section of the config.
        config: The node's config, with this route's keys in place of the top-level ones, and no other route.
        recipe: What is done to its cases.
        fingerprints: Digests of all this, which are stored with each result.
    """

    options: RouteOptions
    config: NodeConfig
    recipe: Recipe
    fingerprints: Fingerprints

    @classmethod
    def load(cls, options: RouteOptions, config: NodeConfig) -> Self:
        """Load a route's model and plugins."""
        overrides: dict[str, Any] = {"routes": [options]}
        for key in ("rois", "segmenters", "extractor", "augmenters"):
            if getattr(options, key) is not None:
                overrides[key] = getattr(options, key)
        recipe = Recipe.load(config.model_copy(update=overrides), options.model, pictures=True)
        config, model = cast(NodeConfig, recipe.config), recipe.model
        extraction = recipe.extraction_fingerprint(config.node.pair_by_frame_of_reference)
        config_id, model_id = digest(cls._describe(config), extraction), model.id if model else None
        fingerprints = Fingerprints(config_id, model_id, extraction, recipe.finishing_fingerprint())
        return cls(options, config, recipe, fingerprints)

    @staticmethod
    def _describe(config: NodeConfig) -> str:
        shown = config.model_copy()
        shown.model_fields_set.difference_update({"node", "correctors", "evaluate"})
        return shown.to_yaml()

    @property
    def name(self) -> str:
        """The name under which its results are kept."""
        return self.options.name

    @property
    def model(self) -> Model | None:
        """Its model, or None if it gives raw features."""
        return self.recipe.model

    @property
    def corrects_images(self) -> bool:
        """Whether its model has image correctors."""
        return bool(self.recipe.images)

    @property
    def yaml(self) -> str:
        """The config as it is stored with this route's results."""
        return self._describe(self.config)

    @cached_property
    def imaging(self) -> str:
        """A digest of the keys that say how series become cases. A route's model may have set them."""
        return self.recipe.imaging_fingerprint()

    @property
    def outputs(self) -> dict[str, Step]:
        """The route's outputs, by the names that deliveries refer to. Reordering them changes no name."""
        return {f"{step.use} {digest(step.options)[:6]}": step for step in self.options.outputs}

    @property
    def plugins(self) -> list[type]:
        """The classes that run when a result is made."""
        return self.recipe.plugins

    @property
    def files(self) -> list[Path]:
        """The model, and the tables and parameter files that results are made with."""
        return [*filter(None, [self.options.model]), *self.recipe.files]

    def without_paths(self, message: str) -> str:
        """Shorten the paths of the route's files to their names, since a message may leave the machine."""
        for path in self.files:
            message = message.replace(str(path), path.name)
        return message

    def mismatch(self, tags: Tags, senders: Sequence[str]) -> str | None:
        """Say why the route does not take a series with these tags and senders, or None if it does."""
        for keyword, patterns in self.options.match.items():
            if not matches(tags, {keyword: patterns}):
                value = text(tags, keyword)
                shown = repr(value) if value else "none"
                return f"wants {keyword} {' or '.join(patterns)}, and it has {shown}"
        wanted = self.options.sender
        if wanted is not None and not matching(senders, wanted):
            return f"wants the sender {' or '.join(wanted)}, and it came from {', '.join(senders)}"
        return None

    @property
    def corrects_across_slices(self) -> bool:
        """Whether an image corrector reads other slices than the one that it corrects."""
        return bool(self.recipe.images and self.recipe.images.slice_reach_mm() > 0)

    def is_local(self, modality: str) -> bool:
        """Whether slices outside the ROIs cannot change the result."""
        if self.corrects_across_slices:
            return False
        local = all(extractor.is_local(modality) for extractor in self.recipe.extraction.extractors)
        return local and not self.recipe.extraction.augmenters

    def change_for_images(self, change: str) -> str:
        """Give the label of a machine's change if an image corrector has a batch for it, and else nothing."""
        steps = self.model.images.steps if self.model and change else ()
        labels = (label for step in steps for label in getattr(step, "batches_", ()))
        return change if any(label.endswith(change) for label in labels) else ""

    def has_matched(self, matched: list[Row], change: str) -> bool:
        """Whether these rows are what its image correctors, if any, give for a scan after this change."""
        images = self.recipe.images
        if not (images and matched):
            return not images
        is_of_its_batch = matched[0].get(MATCHED_AS_CHANGE, "") == self.change_for_images(change)
        return is_of_its_batch and images.has_made(matched[0][HARMONIZED_BY])

    def rows_for_model(
        self, raw: list[Row], matched: list[Row], roles: ColumnRoles, change: str
    ) -> list[Row]:
        """Choose the rows of a result that the model takes: with image correctors, those after them.

        A result that was made without these image correctors gets rows without features.
        """
        images = self.recipe.images
        if not images:
            return raw
        if self.has_matched(matched, change):
            return matched
        refusal = {**dict.fromkeys(roles.features, np.nan), HARMONIZED_BY: images.id, STATUS: NOT_MATCHED}
        return [row | refusal for row in raw]

    def finish(self, raw: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
        """Add the table augmenters' rows, then apply the model. Augmenters work on raw values."""
        return self.harmonize(self.recipe.augment(raw), roles)

    def harmonize(self, raw: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
        """Apply the model. An error that would stop `radharm apply` becomes each row's status instead."""
        if self.model is None:
            return raw
        raw = self.recipe.as_in_cohort(raw)
        try:
            return self._with_changes_marked(self._with_people_apart(self.recipe.harmonize, raw))
        except InputError as error:
            status = NOT_CORRECTED + self.without_paths(str(error))
            refused = raw.assign(**{STATUS: status, HARMONIZED_BY: self.model.id})
            refused[list(roles.features)] = np.nan
            return refused

    def has_adopted(self, change: str) -> bool:
        """Whether its model has a batch for the scans after a change of their machine."""
        return bool(self.change_for_images(change)) or self.has_feature_batch(change)

    def has_feature_batch(self, change: str) -> bool:
        """Whether a feature corrector has such a batch."""
        chains = self.model.chains.values() if self.model else ()
        gained = (labels for chain in chains for adoption in chain.adoptions for labels in adoption.batches)
        return any(label.endswith(change) for labels in gained for label in labels)

    def _with_changes_marked(self, table: pd.DataFrame) -> pd.DataFrame:
        if MACHINE_CHANGE not in table:
            return table
        changes = [
            change for change in table[MACHINE_CHANGE].dropna().unique() if not self.has_adopted(change)
        ]
        marked = table[STATUS].map(_marked_after_a_change)
        return table.assign(**{STATUS: table[STATUS].mask(table[MACHINE_CHANGE].isin(changes), marked)})

    def with_covariates(self, raw: pd.DataFrame) -> pd.DataFrame:
        """Add the joined columns that the model reads."""
        return self._with_people_apart(self.recipe.with_covariates, raw)

    def shared_ids(self) -> dict[str, str]:
        """The PatientIDs that several people share, with the first one's mark. Empty if nothing is joined."""
        if not self.recipe.possible_tables():
            return {}
        with open_database(self.config.node.state) as database:
            return marked_ids(database)

    def _with_people_apart(
        self, step: Callable[[pd.DataFrame], pd.DataFrame], raw: pd.DataFrame
    ) -> pd.DataFrame:
        """Run a step that joins tables, and tell it which bare IDs are shared."""
        if shared := self.shared_ids():
            marked = raw.assign(**{MARKED_ID: raw["patient_id"].map(shared).astype(object)})
            return step(marked).drop(columns=MARKED_ID)
        return step(raw)

    def check(self) -> None:
        """Refuse outputs that cannot be set up, and a model that would refuse all of the route's rows."""
        for step in self.options.outputs:
            build("output", step)
        if self.model is None:
            return
        where = f"Route {self.name!r}, model {self.options.model}"
        if self.model.images:
            self.recipe.check_augmenters()
            if not self.model.steps:
                return
        elif self.model.builds_on:
            raise InputError(f"{where}: it was fitted on harmonized features, and a node extracts raw ones.")
        if not self.model.extraction:
            log.warning(
                "%s: it does not state its extraction settings. See that the route's are the same.", where
            )
        modalities = matching(list(MODALITIES), self.options.match.get("Modality", ["*"])) or [""]
        try:
            self.recipe.check_settings(modalities)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error


def _marked_after_a_change(status: str) -> str:
    if is_refused(status):
        return status
    return EXTRAPOLATED + AFTER_A_CHANGE if status == OK else f"{status}; {AFTER_A_CHANGE}"


def header_keywords(routes: Mapping[str, Route]) -> list[str]:
    """The DICOM tags that the routes need, besides those of their `match`."""
    return [keyword for route in routes.values() for keyword in route.config.header_keywords()]


def third_party_hint(plugins: Iterable[type]) -> str:
    """Name the third-party packages among the plugins. A lost worker leaves no traceback that would."""
    packages = sorted({str(package) for package in map(package_of, plugins) if package.name != "radharm"})
    return f", with a plugin of the package {' and '.join(packages)}" if packages else ""


def load_routes(config: NodeConfig) -> dict[str, Route]:
    """The config's routes by name, or one for each modality."""
    if config.wide == "patient":
        raise InputError(
            "A node cannot use `wide: patient`: it cannot tell when a patient's last study has come, nor "
            "which study a report of the merged row would belong to. Use `wide: true` for a row for each "
            "study, or `radharm run` on a folder of the studies."
        )
    sections = config.routes_in_effect
    for name, count in Counter(section.name for section in sections).items():
        if count > 1:
            raise InputError(
                f"Two routes are named {name!r}. Results are kept by route, so names must differ."
            )
    routes = {section.name: Route.load(section, config) for section in sections}
    for name, route in routes.items():
        if route.config.wide == "patient":
            raise InputError(
                f"Route {name!r}: its model was fitted with `wide: patient`, which a node cannot use. If "
                "each patient's sequences come in one study, set `wide: true`."
            )
    return routes


def unused_correctors_notice(config: NodeConfig) -> str | None:
    """Explain that a node does not fit the config's `correctors`, if a user may expect that it does."""
    raw_routes = [route.name for route in config.routes_in_effect if route.model is None]
    if not (config.correctors and raw_routes):
        return None
    return (
        "The config has `correctors`, but a node only applies fitted models, so these routes give RAW "
        f"features: {', '.join(raw_routes)}. Run `radharm export --raw -o raw.csv` and fit a model on "
        "that table, then name the model file in the route's `model`."
    )
