"""Routes, each with its extractor, model, augmenters and outputs loaded and checked."""

from __future__ import annotations

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.data.columns import (
    HARMONIZED_BY,
    IDENTITY,
    NOT_CORRECTED,
    SEQUENCE,
    STATUS,
    ColumnRoles,
    is_acquisition,
    matching,
)
from radharm.data.modality import MODALITIES
from radharm.errors import InputError
from radharm.io.cases import Case
from radharm.io.dicom.header import Tags, matches, text
from radharm.io.tables import naming
from radharm.model import Model, load_model
from radharm.model.rules import with_rules_of
from radharm.options.imaging import ImagingOptions
from radharm.options.section import paths_in
from radharm.plugin.registry import lookup, package_of
from radharm.plugin.segmenter import Segmenter
from radharm.plugin.step import Step, build
from radharm.recipe.augment import augment_table, table_augmenters
from radharm.recipe.case import Plan
from radharm.recipe.fingerprint import fingerprint, plan_fingerprint
from radharm_daemon.config import DEFAULT_ROUTES, NodeConfig, RouteOptions
from radharm_daemon.state.results import Fingerprints, Row

log = logging.getLogger(__name__)

NOT_MATCHED = (
    f"{NOT_CORRECTED}the scan has not been through this model's image correctors. "
    "`radharm retry --outdated` does that, if the node still has the images"
)


def digest(*parts: Any) -> str:
    """Return a short digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _is_from_dicom(column: str) -> bool:
    return is_acquisition(column) or column in (*IDENTITY, SEQUENCE)


@dataclass(frozen=True, eq=False)
class Route:
    """A route of the config, ready to run.

    Attributes:
        options: The route's section of the config.
        config: The node's config, with this route's keys in place of the top-level ones, and no other route.
        plan: How its cases are extracted.
        model: Its model, or None if it gives raw features.
        fingerprints: Digests of all this, which are stored with each result.
    """

    options: RouteOptions
    config: NodeConfig
    plan: Plan
    model: Model | None
    fingerprints: Fingerprints

    @classmethod
    def load(cls, route: RouteOptions, config: NodeConfig) -> Self:
        """Load a route's extractor and model."""
        overrides: dict[str, Any] = {"routes": [route]}
        for key in ("rois", "segmenters", "extractor", "augmenters"):
            if getattr(route, key) is not None:
                overrides[key] = getattr(route, key)
        config = config.model_copy(update=overrides)
        model, model_id, join = None, None, None
        if route.model:
            model = load_model(route.model)
            model_id, join = model.id, config.join
            with naming(route.model):
                config = with_rules_of(model, config)
        plan = Plan.from_config(config, pictures=True)
        if model and model.images:
            plan = replace(plan, images=model.images)
        extraction = fingerprint(plan_fingerprint(plan, config), config.node.pair_by_frame_of_reference)
        if model and not all(map(_is_from_dicom, model.images.columns_needed())):
            from radharm.recipe.scans import with_joins_of

            joined = with_joins_of(model, config)
            extraction = fingerprint(extraction, joined.join, joined.missing)
        finishing = fingerprint(
            model_id,
            [(step.use, step.options) for step in table_augmenters(config)],
            join,
            [config.missing, config.features, config.exclude],
        )
        config_id = digest(cls._describe(config), extraction)
        return cls(route, config, plan, model, Fingerprints(config_id, model_id, extraction, finishing))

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
    def segmenters(self) -> Sequence[Segmenter]:
        """The plugins that make its ROIs."""
        return self.plan.segmenters

    @property
    def corrects_images(self) -> bool:
        """Whether its model has image correctors."""
        return bool(self.plan.images)

    @property
    def yaml(self) -> str:
        """The config as it is stored with this route's results."""
        return self._describe(self.config)

    @cached_property
    def imaging(self) -> str:
        """A digest of the keys that say how series become cases. A route's model may have set them."""
        return fingerprint([getattr(self.config, name) for name in ImagingOptions.model_fields])

    @property
    def outputs(self) -> dict[str, Step]:
        """The route's outputs, by the names that deliveries refer to. Reordering them changes no name."""
        return {f"{step.use} {digest(step.options)[:6]}": step for step in self.options.outputs}

    @property
    def plugins(self) -> list[type]:
        """The classes that run when a result is made."""
        plugins: list[type] = [type(extractor) for extractor in self.plan.extractors]
        plugins += map(type, self.plan.segmenters)
        plugins += [lookup("augmenter", step.use) for step in self.config.augmenters]
        if self.model:
            plugins += map(type, self.model.images.steps)
            plugins += map(type, self.model.steps)
        return plugins

    @property
    def files(self) -> list[Path]:
        """The model, and the tables and parameter files that results are made with."""
        steps = [
            step.options for step in (self.config.extractor, *self.config.augmenters, *self.config.segmenters)
        ]
        steps += [one.extractor.options for one in self.config.sequences.values() if one.extractor]
        tables = [join.table for join in self.config.join] if self.model else []
        return paths_in([self.options.model, steps, tables])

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
        return bool(self.plan.images and self.plan.images.slice_reach_mm() > 0)

    def is_local(self, modality: str) -> bool:
        """Whether slices outside the ROIs cannot change the result."""
        if self.corrects_across_slices:
            return False
        local = all(extractor.is_local(modality) for extractor in self.plan.extractors)
        return local and not self.plan.augmenters

    def ready_to_extract(self, cases: Sequence[Case]) -> Sequence[Case]:
        """Give the cases the columns that the model's image correctors read."""
        if self.model is None or not self.model.images:
            return cases
        from radharm.recipe.scans import with_joins_of, with_scan_columns

        needed = self.model.images.columns_needed()
        return with_scan_columns(cases, needed, with_joins_of(self.model, self.config), discreet=True)

    def rows_for_model(self, raw: list[Row], matched: list[Row], roles: ColumnRoles) -> list[Row]:
        """Choose the rows of a result that the model takes: with image correctors, those after them.

        A result that was made without these image correctors gets rows without features.
        """
        images = self.plan.images
        if not images:
            return raw
        if matched and images.has_made(matched[0][HARMONIZED_BY]):
            return matched
        refusal = {**dict.fromkeys(roles.features, np.nan), HARMONIZED_BY: images.id, STATUS: NOT_MATCHED}
        return [row | refusal for row in raw]

    def finish(self, raw: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
        """Add the table augmenters' rows, then apply the model. Augmenters work on raw values."""
        return self.harmonize(augment_table(raw, self.config), roles)

    def harmonize(self, raw: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
        """Apply the model. An error that would stop `radharm apply` becomes each row's status instead."""
        if self.model is None:
            return raw
        # A scan parameter or sequence that these rows all lack is a missing value, as in a cohort.
        present = {name.casefold() for name in raw.columns.tolist()}
        expected = [name for name in self.model.columns_needed() if is_acquisition(name)]
        if not present.isdisjoint(map(str.casefold, self.model.features)):
            expected += self.model.features
        absent = [name for name in expected if name.casefold() not in present]
        if absent:
            raw = pd.concat([raw, pd.DataFrame(np.nan, raw.index, absent)], axis=1)
        try:
            return self.model.apply(raw, self.config if self.config.join else None)
        except InputError as error:
            status = NOT_CORRECTED + self.without_paths(str(error))
            refused = raw.assign(**{STATUS: status, HARMONIZED_BY: self.model.id})
            refused[list(roles.features)] = np.nan
            return refused

    def check(self) -> None:
        """Refuse outputs that cannot be set up, and a model that would refuse all of the route's rows."""
        for step in self.options.outputs:
            build("output", step)
        if self.model is None:
            return
        where = f"Route {self.name!r}, model {self.options.model}"
        if self.model.images:
            from radharm.recipe.image_steps import refuse_table_augmenters

            refuse_table_augmenters(self.config)
            if not self.model.steps:
                return
        elif self.model.builds_on:
            raise InputError(f"{where}: it was fitted on harmonized features, and a node extracts raw ones.")
        if not (self.model.extraction or self.model.parts):
            log.warning(
                "%s: it does not state its extraction settings. See that the route's are the same.", where
            )
        errors = []
        modalities = matching(list(MODALITIES), self.options.match.get("Modality", ["*"])) or [""]
        extractors = list(self.plan.extractors)
        for corrector in self.model.images.steps:
            width = corrector.common_scale()
            if width is not None:
                extractors += [extractor.for_common_scale(width) for extractor in self.plan.extractors]
        candidates = list(product(extractors, modalities))
        for extractor, modality in candidates:
            try:
                self.model.check_settings(extractor.settings(modality))
            except InputError as error:
                errors.append(error)
        if len(errors) == len(candidates):
            raise InputError(f"{where}: {errors[0]}")


def third_party_hint(plugins: Iterable[type]) -> str:
    """Name the third-party packages among the plugins. A lost worker leaves no traceback that would."""
    packages = sorted({str(package) for package in map(package_of, plugins) if package.name != "radharm"})
    return f", with a plugin of the package {' and '.join(packages)}" if packages else ""


def load_routes(config: NodeConfig) -> dict[str, Route]:
    """The config's routes by name, or one for CT and one for MR."""
    if config.wide == "patient":
        raise InputError(
            "A node cannot use `wide: patient`: it cannot tell when a patient's last study has come, nor "
            "which study a report of the merged row would belong to. Use `wide: true` for a row for each "
            "study, or `radharm run` on a folder of the studies."
        )
    sections = config.routes or DEFAULT_ROUTES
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
    raw_routes = [route.name for route in config.routes or DEFAULT_ROUTES if route.model is None]
    if not (config.correctors and raw_routes):
        return None
    return (
        "The config has `correctors`, but a node only applies fitted models, so these routes give RAW "
        f"features: {', '.join(raw_routes)}. Run `radharm export --raw` and `radharm fit`, then name the "
        "model file in the route's `model`."
    )
