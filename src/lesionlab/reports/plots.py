"""The plots of the run and benchmark reports. `render_figure` adds the keyword `title` to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lesionlab.reports.figures import (
    COLOURS,
    COLUMN_WIDTH,
    FONT_SIZE,
    GRID_COLOUR,
    REFERENCE_COLOUR,
    RenderedFigure,
    add_axes,
    add_legend,
    measure_height,
    measure_width,
    render_figure,
    wrap_label,
)

CURVE_GRID = np.linspace(0, 1, 501)
"""The x values of ROC and precision-recall curves; fixed, so that file size does not grow with the data."""
DECISION_THRESHOLDS = np.linspace(0.01, 0.5, 50)
"""The x values of decision curves."""
LINE_STYLES: tuple[Any, ...] = ("-", (0, (6, 1, 1, 1)), (0, (1, 1)), (0, (4, 1, 1, 1, 1, 1)))
"""They distinguish curves in greyscale print."""
MARKERS = "sD^vPX<>"
MIN_COUNT_FONT_SIZE = 6.5
TRAINING_SERIES = (
    ("Training loss", "train", "loss"),
    ("Validation loss", "validation", "loss"),
    ("Validation macro AUC", "validation", "macro_auc"),
    ("Validation balanced\naccuracy", "validation", "balanced_accuracy"),
)


@dataclass(frozen=True)
class Line:
    """A curve over `CURVE_GRID`, optionally with the bounds of a confidence band."""

    label: str
    values: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None
    dashed: bool = False
    x_values: np.ndarray | None = None
    """Replaces `CURVE_GRID`, for a curve without a band."""


class OperatingPoint(NamedTuple):
    """A point in ROC space. `sensitivity` and `specificity` are each (value, low, high); NaN if undefined."""

    label: str
    sensitivity: np.ndarray
    specificity: np.ndarray
    line_index: int | None = None
    """The curve that it belongs to, whose colour it takes; None for a reader."""


class ForestRow(NamedTuple):
    """A row of a forest plot. `estimates` has (value, low, high) for each panel; None makes a heading."""

    label: str
    estimates: np.ndarray | None = None
    is_hollow: bool = False


@render_figure
def plot_roc(lines: Sequence[Line], points: Sequence[OperatingPoint] = ()) -> Figure:
    """Plot the ROC curves `lines`, and `points` with their intervals. A point without a label is unlisted."""
    figure, axes = _create_unit_square("1 - specificity", "Sensitivity", has_diagonal=True)
    handles, labels = _draw_lines(axes, lines, starts_at_origin=True), [line.label for line in lines]
    for index, (label, (y, y_low, y_high), specificity, line_index) in enumerate(points):
        x, x_high, x_low = 1 - specificity
        colour = "black" if line_index is None else COLOURS[line_index % len(COLOURS)]
        marker = MARKERS[index % len(MARKERS)] if line_index is None else "o"
        axes.plot([x_low, x_high, np.nan, x, x], [y, y, np.nan, y_low, y_high], color=colour, linewidth=0.7)
        face_colour = "white" if line_index is None else colour
        (handle,) = axes.plot(x, y, marker, color=colour, mfc=face_colour, ms=5, zorder=3, clip_on=False)
        if label:
            handles.append(handle)
            labels.append(label)
    add_legend(figure, handles, labels)
    return figure


@render_figure
def plot_precision_recall(lines: Sequence[Line]) -> Figure:
    """Plot the precision-recall curves `lines`."""
    figure, axes = _create_unit_square("Sensitivity (recall)", "Positive predictive value (precision)")
    add_legend(figure, _draw_lines(axes, lines), [line.label for line in lines])
    return figure


@render_figure
def plot_calibration(bins: Mapping[str, np.ndarray]) -> Figure:
    """Plot `bins`, which has rows of mean probability, observed frequency and case count for each outcome."""
    figure, axes = _create_unit_square("Predicted probability", "Observed frequency", has_diagonal=True)
    handles = []
    for index, rows in enumerate(bins.values()):
        predicted, observed, case_counts = rows.T
        handles += axes.plot(predicted, observed, linewidth=1, **_get_line_style(index))
        marker_areas = 6 + 150 * case_counts / case_counts.sum()
        axes.scatter(predicted, observed, marker_areas, COLOURS[index], alpha=0.7, lw=0, clip_on=False)
    add_legend(figure, handles, list(bins))
    return figure


@render_figure
def plot_decision_curve(net_benefits: Mapping[str, np.ndarray]) -> Figure:
    """Plot `net_benefits`, which has each strategy's net benefit at each of `DECISION_THRESHOLDS`."""
    figure = Figure((COLUMN_WIDTH, 3.2))
    axes = add_axes(figure, 0.66, 0.45, 2.7, 2.65)
    handles = [
        axes.plot(DECISION_THRESHOLDS, values, **_get_line_style(index))[0]
        for index, values in enumerate(net_benefits.values())
    ]
    max_benefit = max(*(values.max() for values in net_benefits.values()), 0.01)
    axes.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, DECISION_THRESHOLDS[-1]))
    axes.set_ylim(-0.15 * max_benefit, 1.1 * max_benefit)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    add_legend(figure, handles, list(net_benefits))
    return figure


@render_figure
def plot_confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Plot the confusion matrix `counts` of `classes`, shaded by fraction of the true class.

    The figure is wider than a column only if its counts would otherwise be illegible.
    """
    names, class_count = (
        [wrap_label(name, 1.05 if len(classes) <= 8 else 2, 32) for name in classes],
        len(classes),
    )
    name_width, name_height = max(map(measure_width, names)), max(map(measure_height, names))
    left, count_width = 0.32 + name_width, measure_width(f"{counts.max():,}") + 0.05
    min_cell_size = max(count_width * MIN_COUNT_FONT_SIZE / FONT_SIZE, name_height)
    cell_size = max((COLUMN_WIDTH - left - 0.05) / class_count, min_cell_size)
    plot_size, rotates_names = cell_size * class_count, name_width > cell_size - 0.04
    bottom = 0.32 + (name_width if rotates_names else name_height)
    figure = Figure((left + plot_size + 0.05, bottom + plot_size + 0.08))
    axes = add_axes(figure, left, bottom, plot_size, plot_size)
    row_fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.pcolormesh(np.ma.masked_equal(row_fractions, 0), cmap="Blues", vmin=-0.1, vmax=1.1)
    font_size = FONT_SIZE * min(cell_size / count_width, 1)
    for row, column in np.argwhere(counts):
        colour = "white" if row_fractions[row, column] > 0.65 else "black"
        cell = (column + 0.5, row + 0.5, f"{counts[row, column]:,}")
        axes.text(*cell, ha="center", va="center", color=colour, size=font_size)
    tick_positions = np.arange(class_count) + 0.5
    axes.set_xticks(tick_positions, names, rotation=90 * rotates_names)
    axes.set_yticks(tick_positions, names)
    axes.set(xlabel="Predicted class", ylabel="True class", ylim=(class_count, 0))
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color=REFERENCE_COLOUR)
    return figure


@render_figure
def plot_forest(
    rows: Sequence[ForestRow], metric_names: Sequence[str], hollow_label: str, *, has_reference: bool = False
) -> Figure:
    """Plot estimates between 0 and 1 with their intervals.

    Args:
        rows: The rows, from the top.
        metric_names: The axis label of each panel.
        hollow_label: The legend's entry for hollow markers.
        has_reference: Whether the first row is the overall estimate, which is then drawn as a vertical line.

    Returns:
        The figure.
    """
    label_width, gap, bottom = 1.3, 0.2, 0.55
    indents = [
        0.08 * (has_reference and index > 0 and row.estimates is not None) for index, row in enumerate(rows)
    ]
    labels = [wrap_label(row.label, label_width - indent) for row, indent in zip(rows, indents, strict=True)]
    heights = np.array([measure_height(label) + 0.03 for label in labels])
    positions, height = heights.cumsum() - heights / 2, heights.sum()
    figure = Figure((COLUMN_WIDTH, bottom + height + 0.05))
    for row, label, indent, position in zip(rows, labels, indents, positions, strict=True):
        x, y = (0.03 + indent) / COLUMN_WIDTH, (bottom + height - position) / figure.get_figheight()
        figure.text(x, y, label, va="center", color=COLOURS[0] if row.estimates is None else "black")
    positions = positions[[row.estimates is not None for row in rows]]
    estimates = np.clip([row.estimates for row in rows if row.estimates is not None], 0, 1)
    face_colours = ["white" if row.is_hollow else "black" for row in rows if row.estimates is not None]
    panel_width = (COLUMN_WIDTH - label_width - 0.15) / len(metric_names) - gap
    for index, name in enumerate(metric_names):
        axes = add_axes(figure, label_width + gap + index * (panel_width + gap), bottom, panel_width, height)
        value, low, high = estimates[:, index].T
        axes.hlines(positions, low, high, "black", linewidth=0.9)
        axes.scatter(value, positions, 14, face_colours, edgecolors="black", lw=0.8, zorder=3, clip_on=False)
        if has_reference:
            axes.axvline(value[0], color=COLOURS[0], linewidth=0.7, linestyle="--")
        lowest = np.floor(5 * np.nanmin(estimates[:, index], initial=0.8)) / 5
        ticks = np.linspace(lowest, 1, 3)
        axes.set_xticks(ticks, [f"{tick:.1g}" for tick in ticks])
        axes.set(xlabel=wrap_label(name, panel_width + gap), xlim=(lowest, 1), yticks=[], ylim=(height, 0))
        axes.grid(axis="x", color=GRID_COLOUR)
        axes.set_axisbelow(True)
        axes.spines["left"].set_visible(False)
    if "white" in face_colours:
        handle = Line2D([], [], color="black", marker="o", mfc="white", ms=4, linewidth=0.9)
        add_legend(figure, [handle], [hollow_label])
    return figure


def plot_training(curves: Sequence[Mapping[str, Any]], title: str = "") -> RenderedFigure | None:
    """Plot the losses and validation metrics in `curves` by epoch, one colour per member, under `title`.

    Returns None if no curve has any point.
    """
    curves = [curve for curve in curves if curve["train"] or curve["validation"]]
    return _plot_training_curves(curves, title=title) if curves else None


@render_figure
def _plot_training_curves(curves: Sequence[Mapping[str, Any]]) -> Figure:
    series = [
        (name, split, key)
        for name, split, key in TRAINING_SERIES
        if any(point.get(key) is not None for curve in curves for point in curve[split])
    ]
    row_count, cell_size = (len(series) + 1) // 2, COLUMN_WIDTH / 2
    figure = Figure((COLUMN_WIDTH, row_count * cell_size))
    members = list(dict.fromkeys(curve["member"] for curve in curves))
    handles = {}
    for index, (name, split, key) in enumerate(series):
        row, column = divmod(index, 2)
        axes = add_axes(
            figure, column * cell_size + 0.45, (row_count - 1 - row) * cell_size + 0.42, 1.2, 0.95
        )
        for curve in curves:
            points = np.array([(point["epoch"], point.get(key)) for point in curve[split]], dtype=float)
            style, marker = _get_line_style(members.index(curve["member"])), "." * (len(points) < 30)
            (handles[curve["member"]],) = axes.plot(*points.reshape(-1, 2).T, marker=marker, ms=4, **style)
        axes.set(title=name, xlabel="Epoch", xlim=(0, None))
        axes.ticklabel_format(useOffset=False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    if len(members) > 1:
        add_legend(figure, list(handles.values()), list(handles))
    return figure


def _create_unit_square(x_label: str, y_label: str, has_diagonal: bool = False) -> tuple[Figure, Axes]:
    figure = Figure((COLUMN_WIDTH, 3.4))
    axes = add_axes(figure, 0.52, 0.45, 2.85, 2.85)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    if has_diagonal:
        axes.plot([0, 1], [0, 1], color=REFERENCE_COLOUR, linewidth=0.6)
    return figure, axes


def _get_line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def _draw_lines(axes: Axes, lines: Sequence[Line], starts_at_origin: bool = False) -> list[Artist]:
    handles: list[Artist] = []
    for index, line in enumerate(lines):
        style: dict[str, Any] = _get_line_style(index) | ({"linestyle": (0, (3, 3))} if line.dashed else {})
        # A ROC curve starts at the origin even if its sensitivity at x = 0 is positive.
        grid = CURVE_GRID if line.x_values is None else line.x_values
        x, y = (np.r_[[0] * starts_at_origin, values] for values in (grid, line.values))
        handles += axes.plot(x, y, **style)
        if line.band:
            axes.fill_between(CURVE_GRID, *np.clip(line.band, 0, 1), color=style["color"], alpha=0.13, lw=0)
    return handles
