"""Plots of the methods that `compare` scored."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from radharm.evidence.scoring.method import Method
from radharm.evidence.scoring.ranking import Comparison
from radharm.evidence.statistics.survival import SurvivalCurve
from radharm.report.canvas import (
    GREY,
    GROUP_COLOURS,
    INK,
    ORANGE,
    TEAL,
    as_svg,
    label,
    legend,
    line_style,
    name_rows,
    panels,
)


def _colour(comparison: Comparison, method: Method) -> str:
    if method is comparison.choice[0]:
        return TEAL
    if method is comparison.raw:
        return INK
    return ORANGE if set(comparison.objections(method)) - {"keeps_scanner"} else GREY


@as_svg
def method_intervals(comparison: Comparison, metrics: Sequence[tuple[str, str, str]]) -> Figure:
    """Draw a panel for each metric, given as its name in the scores, its title and its axis label."""
    methods = comparison.methods
    figure, axes = panels(len(metrics), 1.05 + 0.33 * len(methods), sharey=True)
    for ax, (name, title, unit) in zip(axes, metrics, strict=True):
        for row, method in enumerate(methods):
            estimate, colour = method.estimate(name), _colour(comparison, method)
            if method is comparison.choice[0]:
                ax.axhspan(row - 0.5, row + 0.5, color=TEAL, alpha=0.08, lw=0)
            ax.plot(
                [estimate["low"], estimate["high"]],
                [row, row],
                color=colour,
                lw=3,
                alpha=0.4,
                solid_capstyle="butt",
            )
            ax.plot(estimate["mean"], row, "o", color=colour, clip_on=False)
        ax.axvline(comparison.raw.estimate(name)["mean"], color=INK, lw=0.7, alpha=0.5)
        if name == "variance_share":
            # Without needless decimals, so that the labels fit a narrow panel.
            ax.xaxis.set_major_formatter(lambda share, _: f"{100 * round(share, 9):zg}%")
        elif name != "order_kept":
            ax.axvline(0.5, color=GREY, ls=":")
        ax.set(title=title, xlabel=unit)
        ax.locator_params(axis="x", nbins=5)
    name_rows(figure, [method.label for method in methods])
    return figure


@as_svg
def survival_curves(by_method: Mapping[str, Mapping[str, SurvivalCurve]], time: str) -> Figure:
    """Draw a panel for each method, with the Kaplan-Meier curves of its two risk groups."""
    figure, axes = panels(len(by_method), 2.9, sharey=True)
    colours = {"lower": GROUP_COLOURS[0], "higher": GROUP_COLOURS[1]}
    for ax, (name, curves) in zip(axes, by_method.items(), strict=True):
        for group, curve in curves.items():
            entry = f"{group.capitalize()} risk ({curve.rows:,})"
            ax.step(curve.times, curve.survival, where="post", color=colours[group], label=entry)
        ax.set(title=label(name), xlabel=label(time), ylim=(0, 1.03), xlim=(0, None))
        ax.legend(loc="lower left")
    axes[0].set_ylabel("Without the event")
    axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@as_svg
def time_dependent_aucs(
    horizons: np.ndarray, curves: Mapping[str, np.ndarray], chosen: str, time: str
) -> Figure:
    """Draw each method's AUC against time, with a thick line for the chosen one."""
    figure, (ax,) = panels(1, 2.7)
    lines = []
    for position, (name, curve) in enumerate(curves.items()):
        lines += ax.plot(horizons, curve, lw=3 if name == chosen else 1.2, **line_style(position))
    ax.axhline(0.5, color=GREY, ls=":")
    ax.set(xlabel=label(time), ylabel="Held-out AUC")
    legend(figure, lines, curves)
    return figure


@as_svg
def site_scores(comparison: Comparison, method: Method, metrics: Sequence[tuple[str, str]]) -> Figure:
    """Draw a panel for each metric, given as name and title, with each site raw and corrected."""
    raw, colour = comparison.raw, _colour(comparison, method)
    rows = range(len(raw.sites))
    figure, axes = panels(len(metrics), 1.1 + 0.26 * len(rows), sharey=True)
    for ax, (name, title) in zip(axes, metrics, strict=True):
        before = [site.get(name, np.nan) for site in raw.sites.values()]
        after = [site.get(name, np.nan) for site in method.sites.values()]
        ax.hlines(rows, before, after, color=colour, alpha=0.4, lw=2)
        ax.plot(before, rows, "o", color=INK, mfc="white", label="raw", clip_on=False)
        ax.plot(after, rows, "o", color=colour, label=method.label, clip_on=False)
        ax.axvline(0.5 if name in ("scanner_auc", "outcome") else 0, color=GREY, ls=":")
        ax.set(title=title, xlabel="More is better" if name == "outcome" else "Less is better")
        ax.locator_params(axis="x", nbins=5)
    name_rows(figure, raw.sites)
    legend(figure, *axes[0].get_legend_handles_labels())
    return figure
