"""Choosing the series of a study that the routes want, from the little that a query tells of them."""

from collections.abc import Mapping, Sequence

from radharm_daemon.config import NodeConfig, RouteOptions
from radharm_daemon.core import CT, MODALITIES, PT, lookup, matches
from radharm_daemon.pacs.client import RemoteSeries

MASK_MODALITIES = ("RTSTRUCT", "SEG")


def _may_match(series: RemoteSeries, rules: Mapping[str, Sequence[str]]) -> bool:
    """Whether nothing that the PACS told of a series contradicts the rules."""
    told = {keyword: patterns for keyword, patterns in rules.items() if keyword in series.tags}
    return matches(series.tags, told)


def _routes_for(series: RemoteSeries, config: NodeConfig) -> list[RouteOptions]:
    if series.modality and series.modality not in MODALITIES:
        return []
    return [route for route in config.routes_in_effect if _may_match(series, route.match)]


def is_mask(series: RemoteSeries) -> bool:
    """Whether a series holds structure sets or segmentations."""
    return series.modality in MASK_MODALITIES


def has_route(series: RemoteSeries, config: NodeConfig) -> bool:
    """Whether a route may take a series. Its files decide, once they have come."""
    return bool(_routes_for(series, config))


def is_segmented(series: RemoteSeries, config: NodeConfig) -> bool:
    """Whether a route would draw its own ROIs on a series, which then needs no mask."""
    for route in _routes_for(series, config):
        for step in config.segmenters if route.segmenters is None else route.segmenters:
            # The class is asked, since setting a segmenter up may read a whole template scan.
            needs_rois = getattr(lookup("segmenter", step.use), "needs_rois", False)
            modality = step.options.get("modality")
            if not needs_rois and (not modality or series.modality in (modality, "")):
                return True
    return False


def takes_masks_of(series: RemoteSeries, drawn_on: RemoteSeries, config: NodeConfig) -> bool:
    """Whether a route would measure a series with masks that were drawn on another of its study."""
    if series.uid == drawn_on.uid or not has_route(series, config):
        return False
    if config.sequences:
        return any(_may_match(series, rule.match) for rule in config.sequences.values())
    return (drawn_on.modality, series.modality) == (CT.name, PT.name)
