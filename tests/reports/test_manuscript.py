import re

import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from lesionlab.reports import plots
from lesionlab.reports.figures import COLUMN_WIDTH, render_figure
from lesionlab.reports.flow import FlowStep, plot_flow
from lesionlab.reports.manuscript import Table, write_manuscript_files

LONG_NAME = "Squamous cell carcinoma in situ (Bowen disease), WWW"


def test_tables_keep_user_text_as_text(tmp_path):
    names = ["=1+1", "<w:p>&", "a\x01b\udcff"]
    values = pd.DataFrame(
        {"class": names, "mean": [-0.5, 0.25, np.nan], "low": [-0.6, np.nan, np.nan], "high": 0.3}
    )
    write_manuscript_files(tmp_path, {"example": Table.from_estimates("Caption\x02", values)}, {})
    (table,) = docx.Document(tmp_path / "tables/example.docx").tables
    assert [[cell.text for cell in row.cells] for row in table.rows] == [
        ["Class", "Mean (95% CI)"],
        ["=1+1", "-0.500 (-0.600 to 0.300)"],
        ["<w:p>&", "0.250"],
        ["a b ", "\N{EN DASH}"],
    ]
    assert (tmp_path / "tables/example.csv").read_text("utf-8").splitlines()[1] == "'=1+1,-0.5,-0.6,0.3"


def test_figures_have_real_text_and_the_width_of_one_column():
    svg, pdf = plots.plot_roc([plots.Line(r"$\alpha$ <b>", plots.CURVE_GRID)], title="Title")
    assert r">$\alpha$ &lt;b&gt;</text>" in svg and f'width="{72 * COLUMN_WIDTH:g}pt"' in svg
    assert min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 8
    assert pdf.count(b"/FontFile2") == 1 and b"/Type3" not in pdf


@pytest.mark.parametrize(
    ("plot", "arguments"),
    [
        (plots.plot_confusion, (np.full((7, 7), 12345), [LONG_NAME, *"abcdef"])),
        (plots.plot_precision_recall, ([plots.Line(LONG_NAME * 2, plots.CURVE_GRID)],)),
        (plots.plot_decision_curve, ({"Model": np.linspace(0.004, -0.01, 50)},)),
        (
            plots.plot_forest,
            ([plots.ForestRow(LONG_NAME, np.full((2, 3), 0.5))], ["Balanced accuracy"] * 2, ""),
        ),
        (plot_flow, ([FlowStep(LONG_NAME, 10**6, {}), FlowStep("Excluded", 1, {LONG_NAME: 1}, True)],)),
    ],
)
def test_fixed_margins_do_not_clip_long_labels(plot, arguments):
    @render_figure
    def check_bounds():
        figure = plot.__wrapped__(*arguments)
        figure.draw_without_rendering()
        labels = [axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
        texts = [text for text in figure.findobj(Text) if len(text.get_text()) > 8]
        for text in texts:
            bounds = text.get_window_extent()
            assert 0 <= bounds.x0 < bounds.x1 <= figure.bbox.x1 and bounds.y1 <= figure.bbox.y1, text
            assert bounds.y0 >= 0 or text not in labels, text
        assert texts
        return figure

    check_bounds()
