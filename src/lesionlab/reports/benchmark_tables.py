"""The tables of a benchmark report, built from its finished runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from lesionlab.evaluation.comparison import (
    Difference,
    compute_mean_interval,
    compute_paired_difference,
    compute_unpaired_difference,
)
from lesionlab.reports.metric_names import METRIC_NAMES

LEAKY_SUFFIX = " (leaky split)"


@dataclass(frozen=True)
class BenchmarkRun:
    """The results of one method on one split."""

    method: str
    """Ends in `LEAKY_SUFFIX` for a leaky run."""
    repeat: int
    leaky: bool
    """Whether the data was split by image instead of by group."""
    metrics: dict[str, Any]
    predictions: pd.DataFrame
    classes: list[str]
    positive: str | None
    curves: list[dict[str, Any]]
    """The training curves of each member."""
    test_train_ratio: float
    """The number of test images divided by the number of training images."""


type RunsByMethod = Mapping[str, Sequence[BenchmarkRun]]


def group_by_method(runs: Iterable[BenchmarkRun]) -> RunsByMethod:
    """Return `runs` by method, each sorted by repeat. Leaky methods come last."""
    runs_by_method: dict[str, list[BenchmarkRun]] = {}
    for run in sorted(runs, key=lambda run: run.leaky):
        runs_by_method.setdefault(run.method, []).append(run)
    for method_runs in runs_by_method.values():
        method_runs.sort(key=lambda run: run.repeat)
    return runs_by_method


def build_results_table(runs_by_method: RunsByMethod) -> pd.DataFrame:
    """Return a row of method, repeat, metric and value for each metric of each run in `runs_by_method`."""
    rows = [
        (method, run.repeat, metric, value)
        for method, runs in runs_by_method.items()
        for run in runs
        for metric, value in _extract_values(run.metrics).items()
    ]
    return pd.DataFrame(rows, columns=["method", "repeat", "metric", "value"])


def build_summary_table(results: pd.DataFrame, key_columns: Sequence[str] = ("method",)) -> pd.DataFrame:
    """Return the mean and 95% interval of the values in `results`, by `key_columns` and metric.

    The column `repeats` counts the repeats in which the metric is defined.
    """
    rows = [
        (*key, values.count(), metric, *compute_mean_interval(values.dropna().to_numpy(dtype=float)))
        for (*key, metric), values in results.groupby([*key_columns, "metric"], sort=False)["value"]
    ]
    return pd.DataFrame(rows, columns=[*key_columns, "repeats", "metric", "mean", "low", "high"])


def build_nested_table(runs_by_method: RunsByMethod, metrics_key: str, name_column: str) -> pd.DataFrame:
    """Summarise the metrics of each member or of each class.

    Args:
        runs_by_method: The result of `group_by_method`.
        metrics_key: The key of `metrics.json` that maps names to metrics: "members" or "per_class".
        name_column: The output column for those names.

    Returns:
        A table like that of `build_summary_table`, by method and `name_column`.
    """
    rows = [
        (method, name, metric, value)
        for method, runs in runs_by_method.items()
        for run in runs
        for name, metrics in run.metrics.get(metrics_key, {}).items()
        for metric, value in _extract_values(metrics).items()
    ]
    results = pd.DataFrame(rows, columns=["method", name_column, "metric", "value"])
    return build_summary_table(results, ["method", name_column])


def build_paired_table(runs_by_method: RunsByMethod, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the paired difference in each of `metrics` for each ordered pair in `runs_by_method`.

    Leaky methods are excluded. Each pair uses the repeats that both methods have.
    """
    leak_free = {method: runs for method, runs in runs_by_method.items() if not runs[0].leaky}
    values = {
        (method, metric): _get_values_by_repeat(runs, metric)
        for method, runs in leak_free.items()
        for metric in metrics
    }
    rows = []
    for method, other in permutations(leak_free, 2):
        test_train_ratio = _average_test_train_ratio([*leak_free[method], *leak_free[other]])
        for metric in metrics:
            differences = (values[method, metric] - values[other, metric]).dropna().to_numpy()
            difference = compute_paired_difference(differences, test_train_ratio)
            rows.append((method, other, len(differences), metric, *difference))
    return pd.DataFrame(rows, columns=["method", "other", "repeats", "metric", *Difference._fields])


def build_leakage_table(runs_by_method: RunsByMethod, metrics: Sequence[str]) -> pd.DataFrame:
    """Return each of `metrics` on the leaky split minus on the grouped split, for `runs_by_method`.

    The two splits have different test images, so the differences are unpaired.
    """
    rows = []
    for method, runs in runs_by_method.items():
        leak_free_runs = runs_by_method.get(method.removesuffix(LEAKY_SUFFIX))
        if runs[0].leaky and leak_free_runs:
            test_train_ratio = _average_test_train_ratio([*runs, *leak_free_runs])
            for metric in metrics:
                leaky = _get_values_by_repeat(runs, metric)
                leak_free = _get_values_by_repeat(leak_free_runs, metric)
                difference = compute_unpaired_difference(
                    leaky.to_numpy(), leak_free.to_numpy(), test_train_ratio
                )
                rows.append((method, metric, leak_free.mean(), leaky.mean(), *difference))
    return pd.DataFrame(rows, columns=["method", "metric", "honest", "leaky", *Difference._fields])


def build_confusion_table(runs_by_method: RunsByMethod) -> pd.DataFrame:
    """Return image counts by method, label and prediction, summed over the repeats in `runs_by_method`."""
    rows = [
        (method, run.classes[true_index], run.classes[predicted_index], image_count)
        for method, runs in runs_by_method.items()
        for run in runs
        for (true_index, predicted_index), image_count in np.ndenumerate(run.metrics["confusion"])
    ]
    table = pd.DataFrame(rows, columns=["method", "label", "prediction", "images"])
    return table.groupby(["method", "label", "prediction"], sort=False, as_index=False).sum()


def _extract_values(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the point estimates and scalar metrics in `metrics`, with NaN for None."""
    values, operating_point = {}, metrics.get("flag", {}).get("per_image", {})
    screening = {
        f"flag_{key}": operating_point[key] for key in ("sensitivity", "specificity") if operating_point
    }
    for name, entry in {**metrics, **screening}.items():
        is_estimate = isinstance(entry, dict) and {"value", "low", "high"} <= entry.keys()
        if is_estimate or name in METRIC_NAMES:
            value = entry["value"] if is_estimate else entry
            values[name] = np.nan if value is None else float(value)
    return values


def _get_values_by_repeat(runs: Sequence[BenchmarkRun], metric: str) -> pd.Series:
    values = {run.repeat: _extract_values(run.metrics).get(metric) for run in runs}
    return pd.Series(values, dtype=float).dropna()


def _average_test_train_ratio(runs: Sequence[BenchmarkRun]) -> float:
    return float(np.mean([run.test_train_ratio for run in runs]))
