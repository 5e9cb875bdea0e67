import re

import numpy as np
import pandas as pd
import pytest

from lesionlab.errors import InputError
from lesionlab.model.decision import DecisionRule
from lesionlab.pipeline.screening import describe_decision_rule
from lesionlab.reports.benchmark import BenchmarkRun, write_benchmark_report

ABLATION, LEAKY = "fusion:without=<kpca>/x", "svm (leaky split)"


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory, simulate_predictions, training_curves):
    runs, classes = [], ["benign", "malignant"]
    for method, repeats, signal in (("svm", [0, 1, 2], 0.5), (ABLATION, [1, 2], 1.5), (LEAKY, [0], 4)):
        for repeat in repeats:
            predictions, metrics = simulate_predictions(classes, seed=repeat, signal=signal)
            extra_metrics = {"train_seconds": 2.0, "images_per_second": 90.0, "test_optimal_f1": 0.9}
            extra_metrics |= {"members": {"cnn": metrics}} if method == ABLATION else {}
            curves = training_curves if method == LEAKY else []
            run = (
                method,
                repeat,
                method == LEAKY,
                metrics | extra_metrics,
                predictions,
                classes,
                "malignant",
                curves,
                0.125,
            )
            runs.append(BenchmarkRun(*run))
    directory = tmp_path_factory.mktemp("benchmark")
    return directory, write_benchmark_report(directory, runs, notes=["Split 80/10/10."])


def test_the_summary_is_the_mean_of_the_results(benchmark):
    directory, summary = benchmark
    results = pd.read_csv(directory / "results.csv")
    assert list(results) == ["method", "repeat", "metric", "value"]
    assert {"macro_auc", "f1", "auc_pr", "train_seconds", "test_optimal_f1"} <= set(results["metric"])
    assert list(summary) == ["method", "repeats", "metric", "mean", "low", "high"]
    means = results.groupby(["method", "metric"], sort=False)["value"].mean()
    assert summary["mean"].to_numpy() == pytest.approx(means.to_numpy())
    assert (summary["low"].isna() == (summary["repeats"] == 1)).all()
    assert set(pd.read_csv(directory / "tables" / "members.csv")["member"]) == {"cnn"}
    assert pd.read_csv(directory / "tables" / "confusion.csv").query("method == 'svm'")["images"].sum() == 120


def test_pairs_use_common_repeats_and_never_a_leaky_run(benchmark):
    directory, _ = benchmark
    auc = pd.read_csv(directory / "results.csv").query("metric == 'macro_auc'")
    auc = auc.pivot_table("value", "repeat", "method")
    paired = pd.read_csv(directory / "tables" / "paired-differences.csv").query("metric == 'macro_auc'")
    assert paired[["method", "other", "repeats"]].to_numpy().tolist() == [
        [ABLATION, "svm", 2],
        ["svm", ABLATION, 2],
    ]
    assert paired["difference"].iloc[0] == pytest.approx((auc[ABLATION] - auc["svm"]).mean())
    leakage = pd.read_csv(directory / "tables" / "leaky-minus-honest.csv").query("metric == 'macro_auc'")
    assert leakage["difference"].tolist() == pytest.approx([auc[LEAKY].mean() - auc["svm"].mean()])


def test_a_leaky_run_is_marked_and_never_ranks_first(benchmark, extract_plot_texts):
    directory, _ = benchmark
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert "&lt;kpca&gt;/x</b> ranks first" in page
    assert f"<tr><th>{LEAKY}" not in page
    texts_by_plot = extract_plot_texts(page)
    marked = {alt for alt, texts in texts_by_plot.items() if LEAKY in texts}
    kinds = ("Confusion matrix", "ROC curves", "Precision-recall curves", "Training curves")
    overview_plots = {"Means and intervals", "Mean ROC curves", "Mean precision-recall curves"}
    assert marked == overview_plots | {f"{kind} of {LEAKY}" for kind in kinds}
    files = [path.name for path in (directory / "figures").iterdir()]
    assert len(files) == 2 * len(texts_by_plot)
    assert all(re.fullmatch(r"[a-z0-9.-]+\.(svg|pdf)", name) for name in files)
    assert (directory / "tables" / "summary.docx").is_file()


def test_one_run_with_undefined_metrics(tmp_path, simulate_predictions):
    classes = ["bcc", "mel", "nv"]
    predictions, metrics = simulate_predictions(classes, labels=[1, 1])
    run = BenchmarkRun("knn", 0, False, metrics, predictions, classes, None, [], 0.1)
    auc = write_benchmark_report(tmp_path, [run], notes=[]).set_index("metric").loc["macro_auc"]
    assert auc["repeats"] == 0
    assert np.isnan(auc["mean"])
    assert ">nan<" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_no_runs(tmp_path):
    with pytest.raises(InputError, match="nothing to compare"):
        write_benchmark_report(tmp_path, [], notes=[])


@pytest.mark.parametrize("include_images", [True, False])
def test_notes_and_quotations_are_only_in_the_review(include_images, tmp_path, simulate_predictions):
    classes = ["mel", "nv"]
    predictions, metrics = simulate_predictions(classes)
    run = BenchmarkRun("svm", 1, False, metrics, predictions, classes, None, [], 0.1)
    write_benchmark_report(
        tmp_path, [run], notes=["Skipped P017."], warnings=["Check 'P018'."], include_images=include_images
    )
    pages = {path.name: path.read_text("utf-8") for path in tmp_path.glob("*.html")}
    report = pages.pop("report.html")
    assert "Check [redacted]." in report and "Skipped P017" not in report
    assert ["P017" in page and "P018" in page for page in pages.values()] == [True] * include_images


def test_report_describes_the_threshold_with_the_fewest_positives(tmp_path, simulate_predictions):
    classes, runs = ["mel", "nv"], []
    predictions, metrics = simulate_predictions(classes)
    for repeat, positive_count in enumerate([30, 6], start=1):
        rule = DecisionRule([0.5, 0.5], None, 0.1, 0.95, positive_count)
        run_metrics = metrics | {"flag": describe_decision_rule(rule) | {"per_image": metrics}}
        runs.append(BenchmarkRun("svm", repeat, False, run_metrics, predictions, classes, None, [], 0.1))
    means = write_benchmark_report(tmp_path, runs, notes=[]).set_index("metric")["mean"]
    assert means["flag_sensitivity"] == metrics["sensitivity"]["value"]
    assert "set on 6 malignant images" in (tmp_path / "report.html").read_text("utf-8")
