"""Plots of what image correctors learned and did."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from radharm.evidence.images.results import HIGH_CCC, MIN_PAIRS_FOR_CCC, PairAgreement, RoiView
from radharm.plugin.image_correctors.image_corrector import TransferCurve
from radharm.report.canvas import GREY, STAGE_COLOURS, as_svg, label, legend, line_style, name_rows, panels

_FALL_TICKS = (0.1, 0.3, 1, 3, 10, 30, 100)


@as_svg
def transfer_curves(curves: Sequence[TransferCurve]) -> Figure:
    """Draw curves that share their axes."""
    figure, (axes,) = panels(1, 3)
    lines, names = [], []
    for position, curve in enumerate(curves):
        lines += axes.plot(curve.x, curve.y, **line_style(position))
        names.append(f"{curve.batch} ({curve.note})" if curve.note else curve.batch)
    axes.set(xlabel=label(curves[0].x_label, 80), ylabel=label(curves[0].y_label, 40))
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.grid(color=GREY, alpha=0.2)
    legend(figure, lines, names)
    return figure


@as_svg
def noise_levels(protocols: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw each scan's noise before and after, joined by a line, in one row for each protocol."""
    figure, axes = panels(2, 2.2, sharey=True)
    for ax, quantity in zip(axes, ("hu", "frequency"), strict=True):
        for row, scans in enumerate(protocols.values()):
            before, after = scans[f"{quantity}_before"], scans[f"{quantity}_after"]
            heights = np.array([row - 0.22, row + 0.22])
            lines = np.column_stack([before, after, np.full(len(scans), np.nan)]).ravel()
            ax.plot(lines, np.tile([*heights, np.nan], len(scans)), color=GREY, linewidth=0.6, alpha=0.6)
            dots = [
                ax.plot(
                    values, np.full(len(scans), height), "o", ms=4, alpha=0.7, color=STAGE_COLOURS[stage]
                )[0]
                for stage, values, height in zip(("before", "after"), (before, after), heights, strict=True)
            ]
        # A label at the axis' very end would be cut off, or run into the next panel.
        *ticks, end = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(0, ax.get_xlim()[1])
        ax.set(xticks=ticks, xlim=(0, end))
        ax.grid(axis="x", color=GREY, alpha=0.2)
    axes[0].set(title="Level", xlabel="SD in HU")
    axes[1].set(title="Texture", xlabel="Mean frequency in cycles/mm")
    name_rows(figure, protocols)
    legend(figure, dots, ["Before", "After"])
    return figure


@as_svg
def roi_panels(view: RoiView) -> Figure:
    """Draw an ROI before, after and in the reference, and the differences."""
    images = {"Before": view.before, "After": view.after}
    if view.reference is None:
        differences = {"After \N{MINUS SIGN} before": view.after - view.before}
    else:
        images["Reference"] = view.reference
        differences = {
            "Before \N{MINUS SIGN} reference": view.before - view.reference,
            "After \N{MINUS SIGN} reference": view.after - view.reference,
        }
    figure, axes = panels(len(images) + len(differences), 2.2, phone_columns=2)
    window = _window(view.after, view.inside)
    for ax, (title, image) in zip(axes, images.items(), strict=False):
        darkest, brightest = window
        # A corrector that changes the scale of the intensities would leave this panel blank.
        if not darkest < np.nanmedian(image[view.inside]) < brightest:
            darkest, brightest = _window(image, view.inside)
        ax.imshow(image, "gray", vmin=darkest, vmax=brightest, aspect=view.aspect, interpolation="none")
        _finish_panel(ax, view, title, f"window {darkest:,.4g} to {brightest:,.4g}", "#ffc800")
    limit = 2.5 * max(map(view.rms, differences.values())) or 1
    for ax, (title, image) in zip(axes[len(images) :], differences.items(), strict=True):
        drawn = ax.imshow(image, "RdBu_r", vmin=-limit, vmax=limit, aspect=view.aspect, interpolation="none")
        _finish_panel(ax, view, title, f"RMS in the ROI {view.rms(image):,.3g}", GREY)
    figure.colorbar(drawn, ax=axes[-1], shrink=0.8)
    return figure


def _window(image: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
    """Choose a window in which the ROI's texture can be seen."""
    low, high = np.nanpercentile(image[inside], [2, 98])
    margin = 0.5 * (high - low) or 1
    return float(f"{low - margin:.3g}"), float(f"{high + margin:.3g}") + 1e-9


def _finish_panel(ax: Axes, view: RoiView, title: str, footnote: str, outline: str) -> None:
    if min(view.inside.shape) > 1 and not view.inside.all():
        ax.contour(view.inside, [0.5], colors=outline, linewidths=0.8)
    ax.set(title=title, xlabel=footnote, xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


@as_svg
def agreement_profile(agreement: PairAgreement) -> Figure:
    """Draw each feature's fall in error and, if there are enough pairs, its CCC before and after."""
    with_ccc = agreement.pairs >= MIN_PAIRS_FOR_CCC
    figure, axes = panels(2 if with_ccc else 1, 2.7)
    fall = agreement.fall_in_error()
    differ = ~np.isnan(fall)
    rank = np.arange(1, differ.sum() + 1)
    shown = np.sort(fall[differ]).clip(_FALL_TICKS[0], _FALL_TICKS[-1])
    axes[0].plot(rank, shown, ".", color=STAGE_COLOURS["after"], clip_on=False)
    axes[0].axhline(1, color=GREY, linewidth=1)
    axes[0].set(title="Fall in error", yscale="log", ylim=(_FALL_TICKS[0], _FALL_TICKS[-1]))
    axes[0].set_yticks(_FALL_TICKS, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in _FALL_TICKS])
    axes[0].yaxis.set_minor_formatter(NullFormatter())
    if with_ccc:
        for stage in ("before", "after"):
            concordance = np.sort(agreement.ccc(stage)[differ])
            axes[1].plot(rank, concordance, ".", color=STAGE_COLOURS[stage], label=stage)
        axes[1].axhline(HIGH_CCC, color=GREY, linewidth=1)
        axes[1].set_title("Concordance (CCC)")
        axes[1].legend(loc="lower right")
    for ax in axes:
        ax.set_xlabel("Features, from worst to best")
    return figure
