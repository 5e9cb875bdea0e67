"""`audit`: show how a data set is read, and check it for duplicates, data leakage and low-quality images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import pandas as pd

from lesionlab.auditing.findings import Findings, Overlap, audit_dataset, find_overlap
from lesionlab.auditing.label_issues import LabelIssues, find_scorable_rows, rank_labels
from lesionlab.datasets.dataset import Dataset
from lesionlab.errors import InputError
from lesionlab.images.scan import Scan
from lesionlab.inference.embedding_cache import embed_files
from lesionlab.inference.embeddings import Embedder
from lesionlab.model.ensemble import STARTER_DIRECTORY, Ensemble, ModelPath
from lesionlab.model.training_index import find_training_overlap
from lesionlab.options import ReadOptions
from lesionlab.pipeline.cohort import DataSource, get_data_name, list_input_paths, load_dataset, scan_dataset
from lesionlab.reports.audit import write_audit_report
from lesionlab.reports.privacy import REVIEW_FILE
from lesionlab.runtime.output_directory import check_output_directory, stage_output_directory
from lesionlab.tables.writing import write_csv

LABEL_ISSUES_FILE = "label_issues.csv"
OUTPUT_FILES = (
    "dataset.csv",
    "duplicates.csv",
    "left_out.csv",
    LABEL_ISSUES_FILE,
    REVIEW_FILE,
    "report.html",
)
DATASET_COLUMNS = ["image", "path", "label", "patient", "lesion", "group", "age", "sex", "site"]
OPTIONAL_COLUMNS = ["case", "other_ids", "image_type", "part", "source", "collection"]
"""Written to `dataset.csv` if any row has a value."""
PAIR_COLUMNS = ["image", "other", "similarity"]


@dataclass(frozen=True)
class Audit:
    """The result of `audit`: the output directory and the findings in its report."""

    out: Path
    findings: Findings
    overlap: Overlap | None
    """The images that also occur in `against`; None without that argument."""
    label_check: LabelIssues | None = None
    """None without `label_issues`."""

    @property
    def dataset(self) -> pd.DataFrame:
        """The readable images, as in `dataset.csv`."""
        table = self.findings.dataset
        if (table["collection"] == table["source"]).all():
            table = table.assign(collection="")
        return table[DATASET_COLUMNS + [name for name in OPTIONAL_COLUMNS if (table[name] != "").any()]]

    @property
    def duplicates(self) -> pd.DataFrame:
        """The duplicate pairs, as in `duplicates.csv`."""
        return (self.overlap or self.findings).duplicates[PAIR_COLUMNS]

    @property
    def left_out(self) -> pd.DataFrame:
        """The excluded images and the reasons, as in `left_out.csv`."""
        return self.findings.left_out

    @property
    def label_issues(self) -> pd.DataFrame | None:
        """The labelled images, most doubtful first, as in `label_issues.csv`; None without that argument."""
        return None if self.label_check is None else self.label_check.table.reset_index(drop=True)

    def summary(self) -> str:
        """Return the text that the command line prints."""
        findings, problems = self.findings, list(self.findings.poor["problem"])
        lines = [
            f"Images: {len(findings.dataset):,}. Groups: {findings.dataset['group'].nunique():,}. "
            f"Unreadable: {len(findings.unreadable):,}. Blurred: {problems.count('blurred'):,}. "
            f"Tiny: {problems.count('tiny'):,}.",
            f"Duplicate pairs: {len(findings.duplicates):,}, "
            f"of which {findings.duplicates['labels_differ'].sum():,} with different labels.",
            f"In a random split, {findings.random_split['group']:.0%} of the test images would share a group "
            "with a training image.",
        ]
        lines += [
            f"In the predefined split, {leaked:,} of {images:,} {split} images share a group "
            "with a training image."
            for split, images, leaked in findings.given_split.itertuples(index=False)
        ]
        if len(findings.giveaways):
            lines.append(f"Columns that leak the label: {', '.join(map(str, findings.giveaways['column']))}.")
        if self.overlap:
            lines.append(
                f"Also in {self.overlap.name}: {self.overlap.images:,} of {len(findings.dataset):,} images."
            )
        if check := self.label_check:
            lines.append(
                f"Probable label issues: {len(check.probable):,}. Ranking: {self.out / LABEL_ISSUES_FILE}"
            )
            lines += check.list_warnings()
        lines.append(f"Galleries and notes (patient data): {self.out / REVIEW_FILE}")
        return "\n".join([*lines, f"Report: {self.out / 'report.html'}"])


def audit(
    data: DataSource,
    *,
    out: str | Path,
    against: DataSource | None = None,
    same_collection: bool = False,
    label_issues: bool = False,
    model: ModelPath = None,
    cache: bool = True,
    overwrite: bool = False,
    **reading: Unpack[ReadOptions],
) -> Audit:
    """Show how a data set is read, and find its duplicates, data leakage and low-quality images.

    Args:
        data: An image directory, a label table or a DataFrame; or several, as for `train`. Labels are
            optional.
        out: The directory for `dataset.csv`, `duplicates.csv`, `left_out.csv`, `report.html` and
            `review.html`.
        against: A second data set. `duplicates.csv` then pairs images of `data` with their duplicates in it.
        same_collection: Whether equal ids in several `data` name the same patient or lesion.
        label_issues: Whether to rank the images by how probably their label is wrong, in `label_issues.csv`.
        model: The model that embeds the images for `label_issues`. None uses the starter model.
        cache: Whether `label_issues` may reuse and keep embeddings in the cache.
        overwrite: Whether to replace an earlier result in `out`.
        **reading: The options of `ReadOptions`. They apply to `data` only.

    Returns:
        The tables, and everything in the report as `findings` and `overlap`.

    Raises:
        InputError: A data set cannot be read or has no readable image, or `out` is not writable, or is not
            empty and `overwrite` is false, or `label_issues` has fewer than two classes to compare.
    """
    out = Path(out)
    check_output_directory(out, overwrite)
    if model is not None and not label_issues:
        raise InputError(
            "--model only embeds images for --label-issues. Add --label-issues, or omit --model."
        )
    embedder = Embedder(Ensemble(model)) if label_issues else None
    dataset = load_dataset(data, reading, need_labels=False)
    reference = (
        None if against is None else load_dataset(against, {}, need_labels=False, prefix="--against: ")
    )

    inputs = [source for loaded in (dataset, reference) if loaded for source in list_input_paths(loaded)]
    with stage_output_directory(out, OUTPUT_FILES, overwrite, inputs) as staging_directory:
        scan = scan_dataset(dataset, get_data_name(data), sharpness=True)
        overlap = None
        if against is not None and reference is not None:
            name = get_data_name(against)
            overlap = find_overlap(dataset, scan, name, reference, scan_dataset(reference, name))
        findings = audit_dataset(dataset, scan, same_collection)
        label_check = _check_labels(embedder, dataset, scan, findings, cache) if embedder else None
        result = Audit(out, findings, overlap, label_check)
        if label_check:
            write_csv(label_check.table, staging_directory / LABEL_ISSUES_FILE)
        write_csv(result.dataset, staging_directory / "dataset.csv")
        write_csv(result.duplicates, staging_directory / "duplicates.csv")
        write_csv(result.left_out, staging_directory / "left_out.csv")
        write_audit_report(
            staging_directory / "report.html", get_data_name(data), findings, overlap, label_check
        )
    return result


def _check_labels(
    embedder: Embedder, dataset: Dataset, scan: Scan, findings: Findings, cache: bool
) -> LabelIssues:
    """Rank the labels of `findings`. `dataset` and `scan` also have the unreadable images."""
    table, directory = findings.dataset, embedder.ensemble.directory
    is_labelled = (table["label"] != "").to_numpy()
    labelled = table[is_labelled]
    find_scorable_rows(labelled, dataset.partial_labels)  # Raises before the slow step.
    is_trained = find_training_overlap(directory, dataset.table, scan, False).trained[scan.readable]
    embeddings = embed_files(
        embedder, list(labelled["path"]), scan.digests[scan.readable][is_labelled], cache
    )
    ranking = rank_labels(labelled, embeddings, dataset.partial_labels)
    ranking = ranking.assign(seen=table["group"].isin(table["group"][is_trained]))
    return LabelIssues(ranking, "the starter model" if directory == STARTER_DIRECTORY else "the given model")
