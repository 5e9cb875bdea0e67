"""The HTML pages of `audit`: a report without patient data, and a review page with it."""

from functools import cache
from pathlib import Path

import pandas as pd

from lesionlab.auditing.findings import (
    MIN_IMAGE_SIZE,
    MIN_SHARPNESS,
    Findings,
    Overlap,
    pool_identifying_labels,
)
from lesionlab.auditing.label_issues import LabelIssues
from lesionlab.auditing.leakage import TEST_FRACTION
from lesionlab.dedup.duplicates import SIMILARITY_THRESHOLD
from lesionlab.images.encoding import encode_thumbnail
from lesionlab.reports.page import render_template
from lesionlab.reports.privacy import REVIEW_FILE, redact_warnings

MAX_PAIRS = 24
MAX_IMAGES = 18
MAX_LABEL_ISSUES = 48
MAX_ROWS = 50
MAX_NAMES = 2000

type TemplateValues = dict[str, object]


def write_audit_report(
    path: Path, name: str, findings: Findings, overlap: Overlap | None, label_check: LabelIssues | None = None
) -> None:
    """Write the audit report as one self-contained HTML file, and `REVIEW_FILE` beside it.

    Args:
        path: The report's file.
        name: The display name of the data set.
        findings: The result of `audit_dataset`.
        overlap: The result of `find_overlap`, or None if no second data set was given.
        label_check: The ranking of the labels, or None if they were not checked.
    """
    table = findings.dataset
    warnings = _collect_warnings(findings) + (label_check.list_warnings() if label_check else [])
    shared_values = {
        "title": f"Audit of {name}",
        "findings": findings,
        "overlap": overlap,
        "label_check": label_check,
        "max_rows": MAX_ROWS,
        "min_image_size": MIN_IMAGE_SIZE,
        "min_sharpness": MIN_SHARPNESS,
    }
    by_class = table.groupby(pool_identifying_labels(table))["group"].agg(images="size", groups="nunique")
    render_template(
        "audit.html",
        path,
        **shared_values,
        warnings=redact_warnings(warnings),
        image_count=len(table),
        group_sizes=table["group"].value_counts(),
        classes=list(by_class.sort_values("images", ascending=False, kind="stable").itertuples(name=None)),
        threshold=SIMILARITY_THRESHOLD,
        test_fraction=TEST_FRACTION,
    )
    render_template(
        "audit_review.html",
        path.with_name(REVIEW_FILE),
        **shared_values,
        warnings=warnings,
        notes=findings.notes,
        internal_galleries=_build_galleries(findings.duplicates, table, table),
        overlap_galleries=overlap and _build_galleries(overlap.duplicates, table, overlap.dataset),
        low_quality={
            problem: _select_worst_images(rows, table) for problem, rows in findings.poor.groupby("problem")
        },
        label_cards=label_check and _select_label_issues(label_check.probable, table),
        reasons=findings.left_out["reason"].value_counts().head(MAX_ROWS),
        encode_thumbnail=cache(encode_thumbnail),
        max_names=MAX_NAMES,
    )


def _collect_warnings(findings: Findings) -> list[str]:
    warnings = [
        f"In the predefined split, {leaked:,} of the {images:,} {split} images share a group "
        "with a training image."
        for split, images, leaked in findings.given_split.itertuples(index=False)
        if leaked
    ]
    if not findings.has_ids:
        warnings.append(
            "There are no patient or lesion ids, so only duplicates can be kept together, and a model's "
            "metrics may be too high. Name the patient with --group-column or --group-pattern."
        )
    max_group_size = findings.dataset["group"].value_counts().iloc[0]
    if max_group_size > max(20, TEST_FRACTION * len(findings.dataset)):
        warnings.append(
            f"One group contains {max_group_size:,} of the {len(findings.dataset):,} images, which makes "
            "any split unbalanced. Look in dataset.csv for a placeholder id or image that links them."
        )
    return warnings


def _build_galleries(
    pairs: pd.DataFrame, table: pd.DataFrame, other: pd.DataFrame
) -> dict[str, TemplateValues]:
    is_conflict = pairs["labels_differ"]
    return {
        "conflicts": _build_gallery(pairs[is_conflict], table, other),
        "consistent": _build_gallery(pairs[~is_conflict], table, other),
    }


def _build_gallery(pairs: pd.DataFrame, table: pd.DataFrame, other: pd.DataFrame) -> TemplateValues:
    """Sample pairs evenly by descending similarity, so that the least certain match is also displayed."""
    ordered = pairs.sort_values("similarity", ascending=False, kind="stable")
    indices = sorted({step * (len(pairs) - 1) // (MAX_PAIRS - 1) for step in range(MAX_PAIRS)})
    left, right = table.set_index("image"), other.set_index("image")
    displayed = [
        (_build_card(left, pair.image), _build_card(right, pair.other), pair.similarity)
        for pair in ordered.iloc[indices if len(pairs) else []].itertuples()
    ]
    return {"count": len(pairs), "displayed": displayed}


def _select_worst_images(low_quality: pd.DataFrame, table: pd.DataFrame) -> tuple[int, list[TemplateValues]]:
    by_image, displayed = table.set_index("image"), low_quality.head(MAX_IMAGES)
    return len(low_quality), [
        _build_card(by_image, row.image) | {"measure": row.measure} for row in displayed.itertuples()
    ]


def _select_label_issues(issues: pd.DataFrame, table: pd.DataFrame) -> list[TemplateValues]:
    by_image = table.set_index("image")
    return [
        _build_card(by_image, row.image) | {"suggested_label": row.suggested_label}
        for row in issues.head(MAX_LABEL_ISSUES).itertuples()
    ]


def _build_card(by_image: pd.DataFrame, image: str) -> TemplateValues:
    return {"image": image, **by_image.loc[image, ["path", "label", "lesion", "part"]]}
