"""`benchmark`: several methods over the same repeated splits, resumable between runs."""

import json
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from lesionlab.commands.method_specs import plan_method_runs
from lesionlab.datasets.readers.layout import BENCHMARK_STATE
from lesionlab.datasets.splits import check_class_count
from lesionlab.errors import InputError
from lesionlab.images.store import ImageArray
from lesionlab.model.prediction_rows import UNREADABLE
from lesionlab.options import (
    MethodOptions,
    Names,
    ReadOptions,
    RunOptions,
    TrainOptions,
    partition_options,
    validate_range,
)
from lesionlab.pipeline.cohort import (
    Cohort,
    DataSource,
    build_cohort,
    get_data_name,
    list_input_paths,
    load_dataset,
)
from lesionlab.pipeline.overlap import TrainingOverlap, find_model_overlap
from lesionlab.pipeline.partition import (
    Partition,
    create_auxiliary_partition,
    create_leaky_partition,
    create_partition,
)
from lesionlab.pipeline.planning import RunPlan
from lesionlab.pipeline.training_run import RUN_FILES, TrainingRun, execute_run
from lesionlab.reports.benchmark import LEAKY_SUFFIX, OUTPUTS, BenchmarkRun, write_benchmark_report
from lesionlab.reports.cohort import SampleSize, encode_rows
from lesionlab.runtime.cluster import connect_cluster
from lesionlab.runtime.files import write_json
from lesionlab.runtime.output_directory import (
    check_output_directory,
    find_changed_settings,
    lock_directory,
    prepare_checkpoint_directory,
    read_interrupted_settings,
    stage_output_directory,
)
from lesionlab.runtime.progress import log, suppress_info_logs
from lesionlab.tables.predictions import read_predictions
from lesionlab.training.hardware import ComputeResources, propagate_thread_count

RUNS_DIRECTORY = "runs"


@dataclass(frozen=True)
class Benchmark:
    """A finished benchmark."""

    out: Path
    means: pd.DataFrame
    """The columns are method, repeats, metric, mean, low and high."""

    @property
    def results(self) -> pd.DataFrame:
        """The contents of `results.csv`."""
        return pd.read_csv(self.out / "results.csv")

    def summary(self) -> str:
        """Return the text that the command line prints."""
        headlines = self.means[self.means["metric"].isin(["balanced_accuracy", "macro_auc"])]
        table = headlines.pivot(index="method", columns="metric", values="mean")
        table.insert(0, "repeats", headlines.groupby("method")["repeats"].max())
        table = table.reset_index()
        text = table.sort_values("macro_auc", ascending=False).to_string(index=False, float_format="%.3f")
        return f"{text}\nReport: {self.out / 'report.html'}"


def benchmark(
    data: DataSource,
    *,
    methods: Names,
    out: str | Path,
    repeats: int = 3,
    leaky_split: bool = False,
    ray: str | None = None,
    overwrite: bool = False,
    **options: Unpack[TrainOptions],
) -> Benchmark:
    """Compare methods on the same splits. Repeating the call adds the runs that `out` lacks.

    Args:
        data: As for `train`.
        methods: Method names, each with optional settings after colons.
        out: The directory to write.
        repeats: The number of splits.
        leaky_split: Whether to also run each method on a split that ignores groups.
        ray: The address of a Ray cluster to run on.
        overwrite: Whether to discard an earlier benchmark in `out`.
        **options: As for `train`.

    Returns:
        The summary of every finished run in `out`.

    Raises:
        InputError: The data or an option is invalid, or `out` has a benchmark with other settings.
    """
    out = Path(out)
    run_options, method_options, read_options = partition_options(
        options, RunOptions, MethodOptions, ReadOptions
    )
    validate_range("repeats", repeats, ge=1)
    check_output_directory(out, overwrite or (out / BENCHMARK_STATE).is_file())
    dataset = load_dataset(data, read_options)
    check_class_count(dataset.table["label"].to_numpy())
    with lock_directory(out), connect_cluster(ray) as cluster:
        resumes = (out / BENCHMARK_STATE).is_file() and not overwrite
        stored_state = _read_json(out / BENCHMARK_STATE) if resumes else read_interrupted_settings(out)
        stored_timings = stored_state.pop("machine", None)
        plans = plan_method_runs(methods, method_options, run_options, dataset, stored_timings, cluster)
        inputs = [*list_input_paths(dataset), *(path for plan in plans for path in plan.list_input_paths())]
        config, sizes = plans[0].config, sorted({size for plan in plans for size in plan.image_sizes})
        cohort = build_cohort(
            dataset, get_data_name(data), sizes, config.resources.caches_images, config.split.same_collection
        )
        parent_directories = [directory for plan in plans for directory in plan.parent_directories]
        overlap = find_model_overlap(parent_directories, cohort, config.split.same_collection)
        partition = create_partition(cohort, config.split.fractions, config.split.seed, overlap=overlap)
        state = {
            "data": cohort.compute_digest(),
            "split": list(config.split.fractions),
            "seed": config.split.seed,
        }
        if overlap.overlapping.any():
            # The overlap determines the splits, which must be the same for all methods.
            masks = np.packbits([overlap.overlapping, overlap.trained])
            state["what --from has seen"] = zlib.crc32(masks.tobytes())
        if resumes:
            if find_changed_settings(stored_state, state):
                # Another release can group the same files differently, which changes the data's digest.
                _check_same_release(out)
            _check_same_settings(out, stored_state, state)
            for plan in plans:
                for path in (out / RUNS_DIRECTORY).glob(f"{_format_directory_name(plan)}/*/plan.json"):
                    _check_same_settings(path.parent, _read_json(path)["request"], plan.describe_settings())
        pending = _generate_runs(plans, partition, overlap, repeats, leaky_split, out if resumes else None)
        if not resumes:
            # Earlier results stay until a first run has shown that the new settings work.
            names = (RUNS_DIRECTORY, *OUTPUTS, BENCHMARK_STATE)
            with stage_output_directory(out, names, overwrite, inputs, resumes=True) as staging_directory:
                run, path = next(pending)
                checkpoints = prepare_checkpoint_directory(
                    staging_directory, run.describe_identity(), overwrite
                )
                (staging_directory / path).mkdir(parents=True)
                execute_run(run, staging_directory / path, checkpoints, out / path, time.monotonic())
                write_json({**state, "machine": config.stored_timings}, staging_directory / BENCHMARK_STATE)
        _execute_runs(pending, cohort, out.absolute(), config.resources)
        notes = [*partition.kept_dataset.notes, *(note for plan in plans for note in plan.recipe.notes)]
        return _write_report(
            out,
            list(dict.fromkeys(notes)),
            [*cohort.list_warnings(), *overlap.warnings],
            inputs,
            config.report.include_images,
            _describe_data(partition),
        )


def _describe_data(partition: Partition) -> str:
    cohort = partition.cohort
    rows = encode_rows(cohort.dataset.table, cohort.groups)[partition.splits != ""]
    return f"{cohort.name}: {SampleSize.from_rows(rows).describe_counts()}"


def _write_report(
    out: Path,
    notes: list[str],
    warnings: list[str],
    inputs: list[str | Path],
    include_images: bool,
    data_description: str,
) -> Benchmark:
    runs = [
        _read_run(path.parent) for path in sorted((out / RUNS_DIRECTORY).glob("*/*repeat-*/metrics.json"))
    ]
    with stage_output_directory(out, OUTPUTS, True, inputs, BENCHMARK_STATE) as staging_directory:
        return Benchmark(
            out,
            write_benchmark_report(
                staging_directory,
                runs,
                notes=notes,
                warnings=warnings,
                include_images=include_images,
                data_description=data_description,
            ),
        )


def _generate_runs(
    plans: Sequence[RunPlan],
    first_partition: Partition,
    overlap: TrainingOverlap,
    repeats: int,
    leaky_split: bool,
    out: Path | None,
) -> Iterator[tuple[TrainingRun, Path]]:
    """Yield each run that `out` lacks, with its relative directory.

    The order is by repeat, so that a benchmark that is stopped early can still compare all its methods.
    """
    pending = []
    for repeat, is_leaky, plan in product(range(1, repeats + 1), [False, True][: 1 + leaky_split], plans):
        path = Path(RUNS_DIRECTORY, _format_directory_name(plan), f"{'leaky-' * is_leaky}repeat-{repeat}")
        if not (out and (out / path / "metrics.json").exists()):
            pending.append((repeat, is_leaky, plan, path))
    if out and pending:
        _check_same_release(out)
    cohort, fractions = first_partition.cohort, plans[0].config.split.fractions
    loaded: dict[str, Partition] = {}
    auxiliaries = {
        plan.config.method.label: _load_auxiliary(plan, cohort, loaded) for _, _, plan, _ in pending
    }
    partitions = {(1, False): first_partition}
    for repeat, is_leaky, plan, path in pending:
        with suppress_info_logs():
            if (repeat, False) not in partitions:
                seed = first_partition.seed + repeat - 1
                partitions = {(repeat, False): create_partition(cohort, fractions, seed, overlap=overlap)}
            if (repeat, is_leaky) not in partitions:
                partitions[repeat, is_leaky] = create_leaky_partition(partitions[repeat, False], fractions)
        label = plan.config.method.label
        log.info("%s%s, repeat %d of %d", label, LEAKY_SUFFIX * is_leaky, repeat, repeats)
        yield TrainingRun(plan, partitions[repeat, is_leaky], auxiliaries[label], is_leaky), path


def _execute_runs(
    pending: Iterator[tuple[TrainingRun, Path]], cohort: Cohort, out: Path, resources: ComputeResources
) -> None:
    if resources.cluster is None:
        for run, path in pending:
            _execute_run(run, out / path)
        return
    # The decoded images are sent once, separately from the runs.
    items = ((_prepare_for_node(run, {}), out / path) for run, path in pending)
    required_paths = [out, Path(cohort.dataset.table["path"].iloc[np.argmax(cohort.scan.readable)])]
    remote = propagate_thread_count(
        lambda images, item: _execute_run(_prepare_for_node(item[0], images), item[1])
    )
    list(resources.cluster.map_items(remote, cohort.scan.images, items, required_paths, resources.uses_cuda))


def _prepare_for_node(run: TrainingRun, images: dict[int, ImageArray]) -> TrainingRun:
    """Return `run` with the decoded `images` and without a cluster, so that its members train on one node."""
    cohort, config = run.partition.cohort, run.plan.config
    cohort = replace(cohort, scan=replace(cohort.scan, images=images))
    config = config.model_copy(update={"resources": config.resources.model_copy(update={"cluster": None})})
    return replace(
        run, plan=replace(run.plan, config=config), partition=replace(run.partition, cohort=cohort)
    )


def _execute_run(run: TrainingRun, directory: Path) -> None:
    with stage_output_directory(directory, RUN_FILES, overwrite=True, marker="model") as staging_directory:
        checkpoints = prepare_checkpoint_directory(staging_directory, run.describe_identity(), overwrite=True)
        execute_run(run, staging_directory, checkpoints, directory, time.monotonic())


def _load_auxiliary(plan: RunPlan, cohort: Cohort, loaded: dict[str, Partition]) -> Partition | None:
    sizes, data = plan.auxiliary_image_sizes, plan.config.method.options.get("auxiliary")
    if not sizes or data is None:
        return None
    key = f"{data}{sizes}"
    if key not in loaded:
        loaded[key] = create_auxiliary_partition(data, cohort, sizes, plan.config.resources.caches_images)
    return loaded[key]


def _format_directory_name(plan: RunPlan) -> str:
    return re.sub(r"[^\w.=+-]", "_", plan.config.method.label)[:200]


def _check_same_settings(directory: Path, stored: dict[str, Any], expected: dict[str, Any]) -> None:
    if changed := find_changed_settings(stored, expected):
        raise InputError(
            f"{directory} was run with other settings ({', '.join(changed)}). "
            "Repeat those, choose another --out, or add --overwrite to start again."
        )


def _check_same_release(out: Path) -> None:
    """Recipes change between releases, so runs of two releases must not be pooled."""
    for path in (out / RUNS_DIRECTORY).glob("*/*/plan.json"):
        if (release := _read_json(path)["lesionlab"]) != version("lesionlab"):
            raise InputError(
                f"{out} has runs of lesionlab {release}, which cannot be pooled with runs of "
                f"{version('lesionlab')}. Finish it with that release, choose another --out, or add "
                "--overwrite."
            )


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged. Delete its directory to run it again.") from error


def _read_run(directory: Path) -> BenchmarkRun:
    metrics, predictions = (
        _read_json(directory / "metrics.json"),
        read_predictions(directory / "predictions.csv"),
    )
    is_test = pd.read_csv(directory / "split.csv", usecols=["part"])["part"] == "test"
    return BenchmarkRun(
        method=_read_json(directory / "plan.json")["request"]["label"]
        + LEAKY_SUFFIX * metrics["leaky_split"],
        repeat=int(directory.name.rpartition("-")[2]),
        leaky=metrics["leaky_split"],
        metrics=metrics,
        predictions=predictions[predictions["status"] != UNREADABLE],
        classes=list(metrics["per_class"]),
        positive=metrics.get("positive"),
        curves=_read_json(directory / "curves.json"),
        test_train_ratio=is_test.sum() / (~is_test).sum(),
    )
