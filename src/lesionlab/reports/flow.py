"""The flow diagram of inclusions and exclusions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lesionlab.reports.figures import COLUMN_WIDTH, add_axes, measure_height, render_figure, wrap_label
from lesionlab.reports.manuscript import Table
from lesionlab.tables.normalization import format_count

EXCLUSION_CATEGORIES = {
    "not selected by --where": "Outside the selection criteria",
    "too few groups": "Class too rare to split",
    "unreadable": "Unreadable image",
    "row without an image file": "No image file",
    "image without a row": "No row in the label table",
    "no label": "No diagnosis",
    "indeterminate": "Indeterminate diagnosis",
    "no patient id": "Patient could not be determined",
    "has seen": "Overlap with the model's training data",
    "shares a patient": "Overlap with a predefined held-out split",
    "not in the sample": "Not sampled within the time limit",
    "no row in the predictions": "No prediction",
    "not in the grouped split": "Class too rare to split",
}
"""By a phrase of the reason in `left_out.csv`. A reason can quote ids, so it is never shown itself."""
OTHER_EXCLUSION = "Other reasons"
MARGIN, PADDING, GAP, BRANCH_INDENT, ARROW_X = 0.03, 0.06, 0.16, 0.6, 0.3


class FlowStep(NamedTuple):
    """A box of the diagram."""

    name: str
    image_count: int
    details: Mapping[str, int]
    """Further counts, by description."""
    is_branch: bool = False
    """Whether these images leave the flow."""


def count_exclusions(reasons: pd.Series) -> dict[str, int]:
    """Return the number of `reasons` in each of `EXCLUSION_CATEGORIES`, in descending order."""
    categories = {
        reason: next(
            (name for phrase, name in EXCLUSION_CATEGORIES.items() if phrase in reason), OTHER_EXCLUSION
        )
        for reason in reasons.unique()
    }
    return reasons.map(categories).value_counts().to_dict()


def build_flow_table(steps: Sequence[FlowStep]) -> Table:
    """Return the counts of `steps` as a table."""
    rows = [
        (step.name, description, count)
        for step in steps
        for description, count in {"Images": step.image_count, **step.details}.items()
    ]
    values = pd.DataFrame(rows, columns=["step", "description", "count"])
    return Table.from_estimates("Inclusions and exclusions", values)


@render_figure
def plot_flow(steps: Sequence[FlowStep]) -> Figure:
    """Draw `steps` from the top, with each branch to the right of the arrow that passes it."""
    boxes, top = [], MARGIN
    for step in steps:
        left = BRANCH_INDENT if step.is_branch else MARGIN
        lines = [f"{step.name}: {format_count(step.image_count, 'image')}"]
        lines += [f"- {description}: {count:,}" for description, count in step.details.items()]
        text = "\n".join(wrap_label(line, COLUMN_WIDTH - MARGIN - left - 2 * PADDING) for line in lines)
        height = measure_height(text) + 2 * PADDING
        boxes.append((step.is_branch, text, left, top, height))
        top += height + GAP
    figure_height = top - GAP + MARGIN
    figure = Figure((COLUMN_WIDTH, figure_height))
    axes = add_axes(figure, 0, 0, COLUMN_WIDTH, figure_height)
    axes.set(xlim=(0, COLUMN_WIDTH), ylim=(figure_height, 0))
    axes.set_axis_off()
    arrow_style = {"head_width": 0.06, "head_length": 0.07, "length_includes_head": True, "color": "black"}
    previous_bottom = None
    for is_branch, text, left, top, height in boxes:
        width, fill = COLUMN_WIDTH - MARGIN - left, "white" if is_branch else "#eef3f8"
        axes.add_patch(Rectangle((left, top), width, height, facecolor=fill, edgecolor="black", lw=0.7))
        axes.text(left + PADDING, top + height / 2, text, va="center")
        if is_branch:
            axes.arrow(ARROW_X, top + height / 2, left - ARROW_X, 0, lw=0.6, **arrow_style)
            continue
        if previous_bottom is not None:
            axes.arrow(ARROW_X, previous_bottom, 0, top - previous_bottom, lw=0.6, **arrow_style)
        previous_bottom = top + height
    return figure
