"""`evaluate`: test and compare models, any tool's predictions, scores and readers on labelled data."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from lesionlab.datasets.readers.predictions import PredictionSource
from lesionlab.datasets.subgroups import build_subgroup_table
from lesionlab.errors import InputError
from lesionlab.model.ensemble import Ensemble, ModelPath, resolve_model_directory
from lesionlab.model.manifest import MANIFEST_FILE, check_prevalence, read_manifest
from lesionlab.model.operating_point import validate_operating_point
from lesionlab.options import (
    EvaluateOptions,
    Names,
    ReadOptions,
    ReportOptions,
    partition_options,
    validate_options,
)
from lesionlab.pipeline.clinical_metrics import compute_all_metrics
from lesionlab.pipeline.cohort import DataSource, build_cohort, get_data_name, list_input_paths, load_dataset
from lesionlab.pipeline.comparison import COMPARISON_FILES, write_comparison_tables
from lesionlab.pipeline.evaluation_run import evaluate_systems, select_common_rows
from lesionlab.pipeline.recalibration import recalibrate_model
from lesionlab.pipeline.result import RESULT_FILES, Result, check_manuscript_directories, write_result
from lesionlab.pipeline.scoring import EvaluationSet
from lesionlab.pipeline.systems import NamedSource, SystemRequest, load_systems, parse_sources
from lesionlab.pipeline.undecoded_cohort import (
    MAX_DECODED_IMAGES,
    UNDECODED_WARNING,
    build_undecoded_cohort,
)
from lesionlab.reports.card import write_card
from lesionlab.reports.context import ReportContext
from lesionlab.runtime.output_directory import check_output_directory, stage_output_directory
from lesionlab.tables.writing import write_csv

TABLE_SENSITIVITY_WARNING = (
    "--sensitivity applies to models only. A table of predictions has no validation scores, so it keeps its "
    "own decisions."
)


def evaluate(
    data: DataSource,
    *,
    out: str | Path,
    model: ModelPath | Sequence[ModelPath] | Mapping[str, ModelPath] = None,
    predictions: PredictionSource | Sequence[PredictionSource] | Mapping[str, PredictionSource] | None = None,
    score: Names | None = None,
    reader: Names | None = None,
    sensitivity: float | None = None,
    threshold: float | None = None,
    recalibrate: bool = False,
    robustness: bool = False,
    refuse: bool = True,
    overwrite: bool = False,
    **options: Unpack[EvaluateOptions],
) -> Result:
    """Test a model on labelled data, excluding every group that it was trained or calibrated on.

    Several systems are tested on the same images, and compared in pairs. The report describes the first
    model, or else the first table of predictions.

    Args:
        data: A directory, a table file or a DataFrame.
        out: The directory to write.
        model: A run or its `model` directory, several of them, or a mapping from their names. A string may
            be `NAME=PATH`. Without `model` and `predictions`, the starter model.
        predictions: Tables of other tools' predictions, in the same forms.
        score: Numeric columns of `data` to evaluate as risk scores. `-COLUMN` reverses the direction.
        reader: One `COLUMN=VALUE` per reader, who is positive where that column of `data` has the value.
        sensitivity: The target for which each model's threshold is set, on its stored validation scores.
        threshold: The lowest `p_malignant` that is flagged, in every model and table.
        recalibrate: Whether to write a model recalibrated on half of the data, and test it on the rest.
        robustness: Whether to also test the first model on corrupted copies of the images.
        refuse: Whether to reject low-quality and out-of-distribution images.
        overwrite: Whether to replace an earlier result in `out`.
        **options: The fields of `ReportOptions` and `ReadOptions`.

    Returns:
        The metrics and predictions.

    Raises:
        InputError: An input or option is invalid, or no image remains that every system can be tested on.
    """
    out, name = Path(out), get_data_name(data)
    report_options, read_options = partition_options(options, ReportOptions, ReadOptions)
    report_options = validate_options(report_options, ReportOptions)
    prevalence = report_options.get("prevalence")
    check_output_directory(out, overwrite)
    if read_options.get("test_where"):
        raise InputError("evaluate tests all of its data. Select rows with --where, not --test-where.")
    tables = parse_sources(predictions)
    models = parse_sources(model) or ([] if tables else [NamedSource("", None)])
    models = [NamedSource(model_name, resolve_model_directory(path)) for model_name, path in models]
    _validate_model_options(len(models), sensitivity, threshold, recalibrate, robustness)
    directories = [directory for _, directory in models]
    _check_model_outputs(out, directories, recalibrate)

    table_paths = [source for _, source in tables if not isinstance(source, pd.DataFrame)]
    dataset = load_dataset(data, read_options, ignore=table_paths).exclude_ambiguous_rows()
    subgroups = build_subgroup_table(dataset, report_options.get("by"), name)
    load_model = partial(Ensemble, prevalence=prevalence, reject_ood=refuse, threshold=threshold)
    # A recalibration sets the threshold on its own half of the data, so it needs no validation scores.
    load_original = partial(load_model, sensitivity=None if recalibrate else sensitivity)
    systems = load_systems(
        SystemRequest(models, tables, score, reader, threshold, load_original), dataset, name, read_options
    )
    if not models and prevalence is not None:
        check_prevalence(prevalence, bool(next(iter(systems.tables.values())).label_space.malignant_classes))

    inputs = [*list_input_paths(dataset), *table_paths, *directories]
    file_names = (*("model", "split.csv") * recalibrate, *COMPARISON_FILES, *RESULT_FILES)
    check_manuscript_directories(out)
    with stage_output_directory(out, file_names, overwrite, inputs) as directory:

        def write_recalibrated(original: Ensemble, all_rows: EvaluationSet) -> tuple[Ensemble, EvaluationSet]:
            split_table, test_set = recalibrate_model(original, all_rows, directory / "model", sensitivity)
            write_csv(split_table, directory / "split.csv")
            return load_model(directory / "model"), test_set

        same_collection = report_options.get("same_collection")
        is_undecoded = not models and len(dataset.table) > MAX_DECODED_IMAGES
        if is_undecoded:
            cohort = build_undecoded_cohort(dataset, name, systems.find_unanswered_rows(), same_collection)
        else:
            cohort = build_cohort(dataset, name, same_collection=same_collection)
        selection = select_common_rows(systems, cohort, same_collection)
        evaluation = evaluate_systems(
            systems, cohort, selection.rows, write_recalibrated if recalibrate else None, robustness
        )
        system_name, _, labelled = evaluation.classifiers[0]
        metrics = {
            **selection.counts,
            **compute_all_metrics(labelled, subgroups, prevalence),
            **evaluation.extra_metrics,
        }
        if "per_lesion" in metrics:
            metrics["per_lesion"] |= evaluation.lesion_metrics
        warnings = [*cohort.list_warnings(), *selection.warnings, *evaluation.warnings]
        warnings += [TABLE_SENSITIVITY_WARNING] * bool(tables and sensitivity) + [
            UNDECODED_WARNING
        ] * is_undecoded
        warnings = list(dict.fromkeys(warnings))
        counts = labelled.table["label"].value_counts().sort_index().to_frame("test")
        context = ReportContext(
            f"{system_name} tested on {name}",
            evaluation.facts,
            warnings,
            counts,
            system_name,
            evaluation.methods,
            has_duplicate_search=not is_undecoded,
        )
        if recalibrate:
            write_card(
                directory / "model", read_manifest(directory / "model"), metrics, directories[0], context
            )
        write_comparison_tables(metrics, directory)
        write_result(
            directory,
            labelled,
            metrics,
            context,
            excluded=selection.kept_dataset.excluded,
            notes=[*selection.kept_dataset.notes, *systems.notes],
            include_images=report_options.get("images", True),
            subgroups=subgroups,
        )
    return Result(out, metrics, labelled.table, warnings)


def _validate_model_options(
    model_count: int, sensitivity: float | None, threshold: float | None, recalibrate: bool, robustness: bool
) -> None:
    validate_operating_point(sensitivity, threshold)
    if not model_count and (recalibrate or robustness):
        raise InputError("--recalibrate and --robustness need a model. Omit them, or add --model.")
    if not model_count and sensitivity is not None:
        raise InputError(
            "--sensitivity needs a model's validation scores, which --predictions lacks, and a threshold "
            "chosen on the test data would overstate the result. Pass a --threshold chosen on other data."
        )
    if recalibrate and model_count > 1:
        raise InputError("--recalibrate writes one model. Pass a single --model.")
    if recalibrate and threshold is not None:
        raise InputError("--recalibrate sets a new threshold. Omit --threshold, or pass --sensitivity.")


def _check_model_outputs(out: Path, model_directories: Sequence[Path], recalibrate: bool) -> None:
    for directory in map(Path.resolve, model_directories):
        if out.resolve() in (directory, directory.parent):
            raise InputError(
                f"--out {out} contains the model and its test results. Choose another directory."
            )
    if (out / "plan.json").exists() or ((out / "model" / MANIFEST_FILE).exists() and not recalibrate):
        raise InputError(
            f"--out {out} contains another model and its test results. Choose another directory."
        )
