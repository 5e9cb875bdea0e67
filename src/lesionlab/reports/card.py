"""The model card: intended use, training data, metrics and limitations."""

from pathlib import Path
from typing import Any

import pandas as pd

from lesionlab.datasets.subgroups import find_source_columns, is_skin_type_column
from lesionlab.datasets.vocabulary.diagnoses import get_display_name
from lesionlab.model.ensemble import BUNDLED_DIRECTORIES
from lesionlab.model.manifest import CARD_FILE, Manifest
from lesionlab.reports.analysis import Analysis
from lesionlab.reports.context import ReportContext
from lesionlab.reports.methods import describe_inputs
from lesionlab.reports.metric_names import get_metric_names
from lesionlab.reports.page import render_template
from lesionlab.reports.privacy import redact_warnings
from lesionlab.reports.run_tables import STRATUM_HEADINGS

STARTER_LICENCE = "CC BY-NC 4.0"


def write_card(
    model_directory: Path,
    manifest: Manifest,
    metrics: dict[str, Any],
    parent_directory: Path | None,
    context: ReportContext,
) -> None:
    """Write a model card in Markdown.

    Args:
        model_directory: The directory that receives `CARD_FILE`.
        manifest: The model's manifest.
        metrics: The contents of `metrics.json`.
        parent_directory: The directory of the model that this one is derived from, if any. Its card is
            quoted, because its limitations and licence still apply.
        context: The title, facts, warnings and image counts.
    """
    parent_card = None
    if parent_directory and (parent_directory / CARD_FILE).is_file():
        parent_card = (parent_directory / CARD_FILE).read_text("utf-8", "replace")
    subgroups = metrics.get("subgroups", {})
    source_names = find_source_columns(pd.DataFrame(columns=list(subgroups)))
    render_template(
        "card.md",
        model_directory / CARD_FILE,
        manifest=manifest,
        metrics=metrics,
        analyses=Analysis.list_analyses(metrics),
        inputs=describe_inputs(manifest),
        metric_names=get_metric_names(len(metrics["per_class"])),
        get_display_name=get_display_name,
        has_parent=parent_directory is not None,
        parent_card=parent_card,
        # The card of the starter model states its licence, and so does that of every model derived from it.
        inherits_licence=context.initial_weights in BUNDLED_DIRECTORIES
        or STARTER_LICENCE in (parent_card or ""),
        licence=STARTER_LICENCE,
        title=context.title,
        facts=context.facts,
        warnings=redact_warnings(context.warnings),
        strata={heading: metrics[key] for key, heading in STRATUM_HEADINGS.items() if key in metrics},
        subgroups={
            name: values
            for name, values in subgroups.items()
            if name in ("site", *source_names) or is_skin_type_column(name)
        },
        counts=context.counts,
    )
