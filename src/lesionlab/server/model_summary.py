"""The response of `/v1/model`, from which the web page builds its form and its "About" section."""

import re
from typing import Any

from markdown_it import MarkdownIt

from lesionlab.datasets.vocabulary.diagnoses import get_display_name
from lesionlab.images.discovery import IMAGE_SUFFIXES
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.manifest import CARD_FILE, read_manifest
from lesionlab.model.prediction_rows import build_header
from lesionlab.server.cases import IMAGE_TYPE_FIELD
from lesionlab.server.fields import list_fields
from lesionlab.tables.reading import TABLE_SUFFIXES

NOTICE = "Research software, not a medical device. Do not use it to diagnose or treat anyone."
_MANIFEST_FIELDS = {
    "format",
    "method",
    "classes",
    "prior",
    "malignant",
    "flag_threshold",
    "target_sensitivity",
}
_PREVALENCE_ITEM = re.compile(r"^- The probabilities .*`--prevalence`.*\n?", re.MULTILINE)
"""A model card's statement of the training prevalence, which `serve --prevalence` overrides."""


def summarize_model(model: Ensemble, has_similar: bool) -> dict[str, Any]:
    """Describe `model` as it is served. `has_similar` is whether `/v1/similar` exists."""
    manifest, path = model.manifest, model.directory / CARD_FILE
    card = path.read_text("utf-8", "replace") if path.is_file() else "This model has no model card."
    markdown = (
        MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    )
    input_names = [column.name for column in manifest.inputs]
    return {
        **manifest.model_dump(include=_MANIFEST_FIELDS),
        "names": {name: get_display_name(name) for name in manifest.classes},
        "prevalence": manifest.prevalence if manifest.malignant else None,
        "uses_metadata": manifest.reads_metadata,
        "sites": manifest.sites,
        "fields": [field.describe_control() for field in list_fields(manifest) if field.is_used],
        "image_types": [] if IMAGE_TYPE_FIELD in input_names else manifest.image_types,
        "columns": build_header(manifest.label_space),
        "suffixes": sorted(IMAGE_SUFFIXES),
        "table_suffixes": TABLE_SUFFIXES,
        "has_maps": bool(model.members),
        "has_similar": has_similar,
        "notice": NOTICE,
        "cautions": model.list_warnings(),
        "card": card,
        "card_html": markdown.render(f"{_describe_settings(model)}\n\n{_PREVALENCE_ITEM.sub('', card)}"),
    }


def _describe_settings(model: Ensemble) -> str:
    """Return Markdown that states the prevalence and the threshold in use."""
    manifest, lines = model.manifest, ["# On this server", f"- Model id: {model.model_id}"]
    if manifest.malignant:
        threshold = manifest.flag_threshold or 0
        lines += [
            f"- The probabilities hold where {manifest.prevalence:.1%} of lesions are malignant.",
            f"- An image is flagged at a risk of {100 * threshold:.3g}% or more.",
        ]
        stored_threshold = (
            read_manifest(model.directory).adjust_prevalence(manifest.prevalence).flag_threshold
        )
        if abs(threshold - (stored_threshold or 0)) > 1e-9:
            lines.append("- The sensitivity and specificity below were measured at another threshold.")
    return "\n".join(lines)
