"""Rendering of self-contained pages from Jinja templates."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jinja2

from lesionlab.images.encoding import encode_data_uri
from lesionlab.reports.threshold import describe_threshold, has_too_few_positives
from lesionlab.tables.normalization import format_count

UNDEFINED = "\N{EN DASH}"


def render_template(template: str, path: Path, /, **context: object) -> None:
    """Render a template to a file.

    Args:
        template: The name of a file in `templates/`.
        path: The output file.
        **context: The template's variables. They are HTML-escaped unless the template disables that.

    Raises:
        jinja2.UndefinedError: The template uses a variable that is not in `context`.
    """
    page = _get_environment().get_template(template).render(context)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def format_number(value: float | None, spec: str = ".3f") -> str:
    """Return `value` in the format `spec`, or a dash if it is None or NaN."""
    return UNDEFINED if value is None or value != value else format(value, spec)


def _format_interval(estimate: Mapping[str, float | None], spec: str = ".3f") -> str:
    low, high = (format_number(estimate.get(bound), spec) for bound in ("low", "high"))
    return "" if UNDEFINED in (low, high) else f"{low} to {high}"


def format_estimate(estimate: Mapping[str, float | None], spec: str = ".3f") -> str:
    """Return `value (low to high)` of `estimate` in the format `spec`, without an undefined interval."""
    value, interval = format_number(estimate["value"], spec), _format_interval(estimate, spec)
    return f"{value} ({interval})" if interval else value


def format_p_value(value: float | None) -> str:
    """Return the p-value `value` with three decimals, or as "<0.001"."""
    return "<0.001" if value is not None and value < 0.001 else format_number(value)


def _escape_markdown(text: object) -> str:
    return re.sub(r"[\\`*\[\]<>|#&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split()))


def _encode_svg_data_uri(svg: str) -> str:
    return encode_data_uri(svg.encode(), "image/svg+xml")


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lesionlab.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=format_number,
        interval=_format_interval,
        estimate=format_estimate,
        with_noun=format_count,
        svg_data_uri=_encode_svg_data_uri,
        escape_markdown=_escape_markdown,
        describe_threshold=describe_threshold,
        has_too_few_positives=has_too_few_positives,
    )
    return environment
