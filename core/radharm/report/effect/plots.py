"""Plots of the scanner's effect on a table."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from radharm.evidence.scanner.effect import Effect
from radharm.evidence.scanner.repeats import ROBUST_ICC
from radharm.evidence.statistics.association import Association
from radharm.report.canvas import (
    GREY,
    GROUP_COLOURS,
    STAGE_COLOURS,
    as_svg,
    label,
    legend,
    line_style,
    name_rows,
    panels,
)
from radharm.report.wording import parameters_in_words

_MARKERS = "os^Dv"
_MAX_IN_LEGEND = len(_MARKERS) * len(GROUP_COLOURS)


def _dot_styles(levels: Sequence[str]) -> list[dict[str, Any]]:
    """Choose a colour scale for a short series of numbers, and distinct hues and shapes for anything else."""
    if 3 < len(levels) <= 12 and all(level.replace(".", "").isdigit() for level in levels):
        colours = colormaps["viridis"](np.linspace(0, 0.95, len(levels)))
        return [{"color": colour, "marker": marker} for colour, marker in zip(colours, cycle(_MARKERS))]
    return [{"color": colour, "marker": marker} for marker, colour in product(_MARKERS, GROUP_COLOURS)]


@as_svg
def component_map(
    components: Mapping[str, tuple[np.ndarray, np.ndarray]],
    labels: np.ndarray,
    levels: Sequence[str],
    name: str,
) -> Figure:
    """Draw the rows on their first two principal components at each stage, coloured by their label."""
    figure, axes = panels(len(components), 3)
    size = np.clip(5000 / len(labels), 12, 40)
    largest_first = np.argsort(-np.bincount(labels[labels >= 0], minlength=len(levels)), kind="stable")
    named, others = largest_first[:_MAX_IN_LEGEND], largest_first[_MAX_IN_LEGEND:]
    styles = dict(zip(sorted(named), _dot_styles(levels), strict=False))
    for ax, (stage, (scores, shares)) in zip(axes, components.items(), strict=True):
        x, y = scores[np.isin(labels, others)].T
        rest = ax.scatter(x, y, size, color=GREY, marker="x", lw=0.8)
        dots = {}
        for code in named:
            x, y = scores[labels == code].T
            dots[code] = ax.scatter(x, y, size, alpha=0.75, lw=0, **styles[code])
        ax.set(xlabel=f"PC 1 ({shares[0]:.0%})", ylabel=f"PC 2 ({shares[1]:.0%})", xticks=[], yticks=[])
        ax.set_title(stage.capitalize() if len(components) > 1 else "")
    handles, names = [dots[code] for code in styles], [levels[code] for code in styles]
    if len(others):
        handles.append(rest)
        names.append(f"{len(others):,} smaller groups")
    legend(figure, handles, names, title=label(parameters_in_words(name), 80), markerscale=(40 / size) ** 0.5)
    return figure


@as_svg
def effect_bars(effects: Mapping[str, Mapping[str, Effect]]) -> Figure:
    """Draw each parameter's AUC and its share of affected features, at each stage."""
    figure, (auc_axes, share_axes) = panels(2, 1.15 + 0.42 * len(effects), sharey=True)
    handles = {}
    for row, stages in enumerate(effects.values()):
        for position, (stage, effect) in enumerate(stages.items()):
            y, colour = row + 0.36 * (position - (len(stages) - 1) / 2), STAGE_COLOURS[stage]
            share = effect.association.affected / max(1, effect.association.tested.sum())
            handles[stage] = share_axes.barh(y, share, 0.32, color=colour)[0]
            share_axes.text(share + 0.01, y, f"{effect.association.affected:,}", va="center", size=8.5)
            if effect.clearest_auc:
                auc_axes.plot(
                    [effect.clearest_auc["low"], effect.clearest_auc["high"]],
                    [y, y],
                    color=colour,
                    lw=2,
                    alpha=0.5,
                )
                auc_axes.plot(effect.clearest_auc["mean"], y, "o", color=colour)
        if stages["before"].auc is None:
            auc_axes.text(0.52, row, "not run", va="center", size=8.5, color=GREY)
    auc_axes.axvline(0.5, color=GREY, ls=":")
    auc_axes.set(title="A classifier finds it", xlabel="Held-out AUC (0.5 is chance)")
    auc_axes.set_xlim(min(0.4, auc_axes.get_xlim()[0]), 1.02)
    share_axes.set(title="Features that depend on it", xlabel="Share of the features (FDR 5%)", xlim=(0, 1.2))
    share_axes.xaxis.set_major_formatter(PercentFormatter(1))
    share_axes.set_xticks([0, 0.5, 1])
    name_rows(figure, map(parameters_in_words, effects))
    if len(handles) > 1:
        legend(figure, handles.values(), map(str.capitalize, handles))
    return figure


@as_svg
def feature_profile(stages: Mapping[str, Association]) -> Figure:
    """Draw each feature's R² at each stage, the most affected feature first."""
    figure, (ax,) = panels(1, 2.5)
    before = stages["before"]
    order = np.argsort(-before.r2, kind="stable")[: before.tested.sum()]
    for stage, association in stages.items():
        size = np.clip(1600 / max(1, len(order)), 3, 20)
        style: dict[str, Any] = {"color": STAGE_COLOURS[stage], "label": stage.capitalize()}
        ax.scatter(
            np.arange(1, len(order) + 1), association.r2[order], s=size, linewidths=0, clip_on=False, **style
        )
    ax.set(xlabel="Features, most affected first", ylabel="R²", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(stages) > 1:
        legend(figure, *ax.get_legend_handles_labels(), markerscale=(30 / size) ** 0.5)
    return figure


@as_svg
def icc_curves(iccs: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """Draw a panel for each parameter, with the features' ICCs in falling order."""
    figure, axes = panels(len(iccs), 2.7, sharey=True)
    for ax, (name, stages) in zip(axes, iccs.items(), strict=True):
        for stage, values in stages.items():
            ordered = np.sort(values[np.isfinite(values)])[::-1].clip(0, 1)
            ax.plot(
                np.linspace(0, 1, len(ordered)),
                ordered,
                color=STAGE_COLOURS[stage],
                lw=2,
                label=stage.capitalize(),
            )
        ax.axhline(ROBUST_ICC, color=GREY, ls=":")
        ax.set(title=label(name, 26), xlabel="Features, most robust first", ylim=(0, 1.03))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set_ylabel("ICC")
    if len(stages) > 1:
        legend(figure, *axes[0].get_legend_handles_labels())
    return figure


@as_svg
def cluster_sensitivity(sensitivity: Mapping[str, Any]) -> Figure:
    """Draw the share of rows that change cluster against the share of features dropped."""
    figure, (ax,) = panels(1, 2.5)
    names = {
        "before": "Before, against all features",
        "after": "After, against all features",
        "between": "Before against after",
    }
    for name, curve in sensitivity["changed"].items():
        x, mean, sd = sensitivity["dropped"], curve["mean"], curve["sd"]
        ax.plot(x, mean, "o-", ms=4, color=STAGE_COLOURS[name], label=names[name])
        ax.fill_between(x, mean - sd, mean + sd, color=STAGE_COLOURS[name], alpha=0.1, lw=0)
    ax.set(xlabel="Features dropped at random", ylabel="Rows that change cluster", ylim=(0, 0.52))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    legend(figure, *ax.get_legend_handles_labels())
    return figure


@as_svg
def shift_curves(shifts: Mapping[str, np.ndarray]) -> Figure:
    """Draw the features' relative shifts in rising order, one curve for each augmentation."""
    figure, (ax,) = panels(1, 2.7)
    lines = []
    for position, values in enumerate(shifts.values()):
        ordered = np.sort(values[np.isfinite(values)])
        lines += ax.step(np.arange(1, len(ordered) + 1), ordered, where="mid", **line_style(position))
    ax.set(xlabel="Features, in order of their shift", ylabel="Size of the shift, % of the IQR")
    legend(figure, lines, shifts)
    return figure
