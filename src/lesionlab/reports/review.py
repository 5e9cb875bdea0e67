"""The review page of `train`, `evaluate` and `benchmark`: everything that shows or quotes patient data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lesionlab.images.encoding import encode_thumbnail
from lesionlab.reports.page import render_template
from lesionlab.reports.predictions import find_worst_errors

MAX_GALLERY_IMAGES = 12

type Galleries = Mapping[str, list[dict[str, Any]]]


def build_galleries(predictions: pd.DataFrame, classes: Sequence[str], paths: Mapping[str, str]) -> Galleries:
    """Select the most confident errors and the first rejected images.

    Args:
        predictions: The readable rows of `predictions.csv`.
        classes: The model's class names.
        paths: Each image's file, by image id.

    Returns:
        Each gallery's rows with their thumbnails, by heading.
    """
    errors = find_worst_errors(predictions, classes, MAX_GALLERY_IMAGES)
    rejections = predictions[predictions["prediction"].isna()].head(MAX_GALLERY_IMAGES)
    return {
        heading: [
            {**row, "thumbnail": encode_thumbnail(paths[row["image"]])} for row in rows.to_dict("records")
        ]
        for heading, rows in {
            "Most confident errors: check their labels": errors,
            "Rejected": rejections,
        }.items()
    }


def write_review(
    path: Path, title: str, warnings: Sequence[str], notes: Sequence[str], galleries: Galleries | None = None
) -> None:
    """Write the page `path`, marked as patient data, with `title`, `warnings`, `notes` and `galleries`."""
    render_template(
        "run_review.html", path, title=title, warnings=warnings, notes=notes, galleries=galleries or {}
    )
