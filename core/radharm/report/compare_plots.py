"""Plots of the methods that `compare` scored."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from radharm.evaluation.method import Method
from radharm.evaluation.ranking import Comparison
from radharm.evaluation.survival import Events, kaplan_meier
from radharm.report.canvas import GREY, GROUP_COLOURS, INK, ORANGE, TEAL, as_svg, label, panels


def _colour(comparison: Comparison, method: Method) -> str:
    if method is comparison.choice[0]:
        return TEAL
    if method is comparison.raw:
        return INK
    return ORANGE if set(comparison.objections(method)) - {"keeps_scanner"} else GREY


@as_svg
def method_intervals(comparison: Comparison, figures: Sequence[tuple[str, str, str]]) -> Figure:
    """A panel for each of `figures`: its name in the scores, its title, and its axis label."""
    methods = comparison.methods
    figure, axes = panels(len(figures), 1.05 + 0.33 * len(methods), sharey=True)
    for ax, (name, title, unit) in zip(axes, figures, strict=True):
        for row, method in enumerate(methods):
            found, colour = method.estimate(name), _colour(comparison, method)
            if method is comparison.choice[0]:
                ax.axhspan(row - 0.5, row + 0.5, color=TEAL, alpha=0.08, lw=0)
            ax.plot(
                [found["low"], found["high"]],
                [row, row],
                color=colour,
                lw=3,
                alpha=0.4,
                solid_capstyle="butt",
            )
            ax.plot(found["mean"], row, "o", color=colour, clip_on=False)
        ax.axvline(comparison.raw.estimate(name)["mean"], color=INK, lw=0.7, alpha=0.5)
        if name == "variance_share":
            ax.xaxis.set_major_formatter(PercentFormatter(1))
        elif name != "order_kept":
            ax.axvline(0.5, color=GREY, ls=":")
        ax.set(title=title, xlabel=unit)
        ax.locator_params(axis="x", nbins=5)
    axes[0].set_yticks(range(len(methods)), [label(method.label) for method in methods])
    axes[0].set_ylim(len(methods) - 0.5, -0.5)
    return figure


@as_svg
def survival_curves(events: Events, high_risk: Mapping[str, np.ndarray], time: str) -> Figure:
    figure, axes = panels(len(high_risk), 2.9, sharey=True)
    for ax, (name, share) in zip(axes, high_risk.items(), strict=True):
        for group, rows, colour in (
            ("Lower risk", share <= 0.5, GROUP_COLOURS[0]),
            ("Higher risk", share > 0.5, GROUP_COLOURS[1]),
        ):
            if rows.any():
                ax.step(
                    *kaplan_meier(events[rows]), where="post", color=colour, label=f"{group} ({rows.sum():,})"
                )
        ax.set(title=label(name), xlabel=label(time), ylim=(0, 1.03), xlim=(0, None))
        ax.legend(loc="lower left")
    axes[0].set_ylabel("Without the event")
    axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@as_svg
def timed_aucs(horizons: np.ndarray, curves: Mapping[str, np.ndarray], chosen: str, time: str) -> Figure:
    figure, (ax,) = panels(1, 2.7)
    for position, (name, curve) in enumerate(curves.items()):
        colour = GROUP_COLOURS[position % len(GROUP_COLOURS)]
        ax.plot(horizons, curve, color=colour, lw=3 if name == chosen else 1.2, label=label(name))
    ax.axhline(0.5, color=GREY, ls=":")
    ax.set(xlabel=label(time), ylabel="Held-out AUC")
    figure.legend(loc="outside right upper")
    return figure
