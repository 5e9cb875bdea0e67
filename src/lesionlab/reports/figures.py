"""The style, layout and rendering that all figures have in common.

A figure is one journal column wide and has fixed margins: a layout engine would draw it twice.
"""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, cast

import matplotlib as mpl
import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

COLUMN_WIDTH = 3.5
"""In inches, like every length in the figures."""
FONT_SIZE, LINE_HEIGHT = 8, 0.135
MAX_LABEL_LENGTH = 80
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""The Okabe-Ito palette without yellow. It is distinguishable with colour vision deficiency."""
REFERENCE_COLOUR, GRID_COLOUR = "#8a95a1", "#e3e7ec"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lesionlab",
    "pdf.fonttype": 42,  # Publishers reject the default Type 3 fonts.
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.unicode_minus": False,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#5b6775",
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.labelspacing": 0.3,
    "legend.handlelength": 2.4,
    "legend.columnspacing": 1,
}


class RenderedFigure(NamedTuple):
    """A figure in both file formats. Both store its text as characters."""

    svg: str
    pdf: bytes


def render_figure(build_figure: Callable[..., Figure]) -> Callable[..., RenderedFigure]:
    """Decorate `build_figure` to apply `STYLE` and return a `RenderedFigure`.

    The decorated function also accepts the keyword `title`, which is drawn above the figure.
    """

    @wraps(build_figure)
    def render_formats(*args: Any, title: str = "", **kwargs: Any) -> RenderedFigure:
        # The reset makes the margins independent of the user's matplotlibrc.
        with mpl.style.context(STYLE, after_reset=True), warnings.catch_warnings():
            # A viewer of the SVG file supplies the glyphs that matplotlib's font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = build_figure(*args, **kwargs)
            width, top = figure.get_size_inches()
            if title:
                text = wrap_label(title, width - 0.1)
                figure.text(0.5, 1, text, ha="center", va="bottom")
                top += measure_height(text) + 0.05
            for artist in figure.findobj(Text):
                # A ligature such as "fi", like a character above U+00FF, makes the PDF embed the font again.
                artist.set_fontfeatures(["-liga"])
            bottom = min([0, *(legend.get_window_extent().y0 / figure.dpi for legend in figure.legends)])
            bounds, svg, pdf = Bbox([[0, bottom], [width, top]]), io.StringIO(), io.BytesIO()
            figure.savefig(svg, format="svg", bbox_inches=bounds, metadata={"Date": None})
            figure.savefig(pdf, format="pdf", bbox_inches=bounds, metadata={"CreationDate": None})
        return RenderedFigure(svg.getvalue(), pdf.getvalue())

    return render_formats


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Return new axes of `figure`, with `left`, `bottom`, `width` and `height` in inches."""
    figure_width, figure_height = figure.get_size_inches()
    return figure.add_axes(
        (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
    )


def add_legend(figure: Figure, handles: Sequence[Artist | tuple[Artist, ...]], labels: Sequence[str]) -> None:
    """Add a legend of `handles` and `labels` below `figure`, in two columns if the labels fit."""
    texts = [wrap_label(label, COLUMN_WIDTH - 0.6) for label in labels]
    column_count = 2 if max(map(measure_width, texts)) < COLUMN_WIDTH / 2 - 0.48 else 1
    # The stubs omit tuples of artists, which matplotlib draws on top of each other.
    figure.legend(
        cast(Sequence[Artist], handles),
        texts,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=column_count,
    )


def replace_unprintable(text: str) -> str:
    """Return `text` with a space for each unprintable character, which makes it valid in XML."""
    return "".join(character if character.isprintable() else " " for character in text)


def wrap_label(text: str, width: float, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `text` in lines of at most `width` inches.

    Text over `max_length` characters is truncated in the middle, to keep a suffix like "(leaky split)".
    """
    text = replace_unprintable(text)
    if len(text) > max_length:
        text = f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"
    wrapped, line_length = text, len(text)
    while line_length > 1 and (measured_width := measure_width(wrapped)) > width:
        line_length = max(int(max(map(len, wrapped.split("\n"))) * width / measured_width), 1)
        wrapped = textwrap.fill(text, line_length)
    return wrapped


def measure_width(text: str) -> float:
    """Return the width in inches of the longest line of `text`, at `FONT_SIZE`."""
    font = FontProperties(size=FONT_SIZE)
    lines = text.split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines) / 72


def measure_height(text: str) -> float:
    """Return the height in inches of the lines of `text`, at `FONT_SIZE`."""
    return LINE_HEIGHT * (text.count("\n") + 1)
