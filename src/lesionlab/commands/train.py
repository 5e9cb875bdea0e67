"""`train`: split, fit, calibrate, and test once."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from lesionlab.options import MethodOptions, ReadOptions, RunOptions, TrainOptions, partition_options
from lesionlab.runtime.cluster import connect_cluster
from lesionlab.runtime.output_directory import (
    NOTES,
    check_output_directory,
    prepare_checkpoint_directory,
    read_interrupted_settings,
    stage_output_directory,
)

if TYPE_CHECKING:
    from lesionlab.pipeline.cohort import DataSource
    from lesionlab.pipeline.result import Result


def train(
    data: DataSource,
    *,
    out: str | Path,
    method: str = "auto",
    folds: int | None = None,
    leave_one_source_out: bool = False,
    ray: str | None = None,
    overwrite: bool = False,
    **options: Unpack[TrainOptions],
) -> Result:
    """Train a model and test it once. An interrupted run resumes when it is repeated.

    Args:
        data: A directory, a table file or a DataFrame; or several, as a list or by source name.
        out: The run directory to write.
        method: The name of the method.
        folds: The number of cross-validation folds; 1 for a single split. By default 5 under 1,000 images.
        leave_one_source_out: Whether to cross-validate with each data set as one fold.
        ray: The address of a Ray cluster to train on.
        overwrite: Whether to replace an earlier result in `out`.
        **options: The fields of `RunOptions`, `MethodOptions` and `ReadOptions`.

    Returns:
        The test metrics and predictions.

    Raises:
        InputError: The data or an option is invalid, or `out` is in use.
    """
    start_time, out = time.monotonic(), Path(out)
    run_options, method_options, read_options = partition_options(
        options, RunOptions, MethodOptions, ReadOptions
    )
    check_output_directory(out, overwrite)

    # These imports take seconds, which count against --minutes and should not delay an error message.
    from lesionlab.datasets.splits import check_class_count
    from lesionlab.pipeline.cohort import build_cohort, get_data_name, list_input_paths, load_dataset

    dataset = load_dataset(data, read_options)
    check_class_count(dataset.table["label"].to_numpy())

    from lesionlab.pipeline.config import parse_run_config
    from lesionlab.pipeline.initial_weights import plan_default_run, replan_on_overlap
    from lesionlab.pipeline.overlap import combine_matches, match_models
    from lesionlab.pipeline.partition import (
        choose_fold_count,
        count_source_folds,
        create_auxiliary_partition,
        create_partition,
    )
    from lesionlab.pipeline.result import check_manuscript_directories
    from lesionlab.pipeline.subsampling import subsample_to_time_limit
    from lesionlab.pipeline.training_run import RUN_FILES, TrainingRun, execute_run

    check_manuscript_directories(out)
    if leave_one_source_out:
        flags = {
            "--folds": folds,
            "--split": run_options.get("split"),
            "--test-where": read_options.get("test_where"),
        }
        fold_count = count_source_folds(dataset, [flag for flag, value in flags.items() if value])
        dataset = replace(dataset, table=dataset.table.assign(part=""))
    else:
        fold_count = choose_fold_count(folds, dataset, "split" in run_options)
    with connect_cluster(ray) as cluster:
        interrupted, image_count, subsampling_timings = (
            read_interrupted_settings(out),
            len(dataset.table),
            None,
        )
        config = parse_run_config(
            method,
            method_options,
            run_options,
            fold_count=fold_count,
            stored_timings=interrupted.get("machine"),
            cluster=cluster,
        )
        plan = plan_default_run(config, dataset)
        inputs = [*list_input_paths(dataset), *plan.list_input_paths()]
        if fold_count == 1:
            dataset, subsampling_timings = subsample_to_time_limit(dataset, plan, interrupted.get(NOTES, {}))
        if dataset.population_counts:
            plan = plan_default_run(config, dataset)
        with stage_output_directory(out, RUN_FILES, overwrite, inputs, resumes=True) as staging_directory:
            split, caches_images, auxiliary = config.split, config.resources.caches_images, None
            decode = partial(
                build_cohort,
                dataset,
                get_data_name(data),
                cache=caches_images,
                same_collection=split.same_collection,
            )
            cohort = decode(plan.image_sizes)
            matches = match_models(plan.parent_directories, cohort, split.same_collection)
            if imagenet_plan := replan_on_overlap(plan, dataset, matches):
                plan, cohort, matches = imagenet_plan, decode(imagenet_plan.image_sizes), []
            partition = create_partition(
                cohort,
                split.fractions,
                split.seed,
                overlap=combine_matches(matches, cohort, split.same_collection),
                fold_count=fold_count,
                leaves_source_out=leave_one_source_out,
            )
            if sizes := plan.auxiliary_image_sizes:
                auxiliary = create_auxiliary_partition(
                    method_options["auxiliary"], cohort, sizes, caches_images
                )
            run = TrainingRun(plan, partition, auxiliary)
            settings = run.describe_identity() | {
                NOTES: {"images": image_count, "decoding": subsampling_timings}
            }
            checkpoint_directory = prepare_checkpoint_directory(staging_directory, settings, overwrite)
            return execute_run(run, staging_directory, checkpoint_directory, out, start_time)
