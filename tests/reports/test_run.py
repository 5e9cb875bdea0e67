import re

import docx
import pytest

from lesionlab.reports.context import ReportContext
from lesionlab.reports.run import write_run_report


@pytest.fixture
def render_report(tmp_path, create_cohort):
    def render_page(predictions, metrics, curves=(), **fields):
        context = ReportContext("Test", {"Method": "finetune"}, system_name="my-model", **fields)
        cohort = create_cohort(predictions["label"], patient=(predictions.index // 2).astype(str))
        write_run_report(tmp_path, context, cohort, predictions=predictions, metrics=metrics, curves=curves)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_page


def test_report_shows_every_section_and_loads_no_external_resource(
    render_report, simulate_predictions, training_curves, extract_plot_texts
):
    classes = ["bcc", "mel", "nv"]
    predictions, metrics = simulate_predictions(classes)
    optional_metrics = {
        "excluded_as_seen": 1234,
        "unknown_classes": {"wart": {"images": 3, "malignant": False, "predicted": {"nv": 3, "mel": 0}}},
        "by_image_type": {"clinical": metrics},
        "members": {"small-cnn": metrics},
        "expected_cost": 0.4321,
    }
    page = render_report(
        predictions, metrics | optional_metrics, training_curves, warnings=["Synthetic data."]
    )
    overview, balanced = page[: page.index("<h2")], metrics["balanced_accuracy"]
    for text in (
        "Synthetic data.",
        "1,234",
        "my-model",
        "60 images from 30 patients",
        "<span>50%</span>",
        f"{balanced['low']:.3f} to {balanced['high']:.3f}",
        "</b> predicted as <b>",
    ):
        assert text in overview
    for text in (
        "nv: 3",
        "clinical",
        "small-cnn",
        "0.432",
        "finetune",
        "Weighted mean",
    ):
        assert text in page
    assert set(extract_plot_texts(page)) == {
        "Confusion matrix",
        "ROC curves by class",
        "Precision-recall curves by class",
        "Subgroup forest plot",
        "Flow diagram",
        "Training curves",
    }
    assert not re.search(r'<script|<link|(src|href)="(?!data:|#|")', page)


@pytest.mark.filterwarnings("error")
def test_class_names_are_escaped(render_report, simulate_predictions, extract_plot_texts):
    classes = ["<b>x</b>", r"$\oops$", "_other", "黒色腫", "a\x01b"]
    page = render_report(*simulate_predictions(classes))
    assert "<b>x</b>" not in page
    texts = extract_plot_texts(page)
    assert set(classes[:4]) <= set(texts["Confusion matrix"])
    assert set(classes[:4]) <= {text.partition(", AUC")[0] for text in texts["ROC curves by class"]}


def test_undefined_metrics_are_dashes(render_report, simulate_predictions, extract_plot_texts):
    page = render_report(*simulate_predictions(["benign", "malignant"], labels=[0]))
    assert "No interval from this data" in page
    assert "\N{EN DASH}" in page
    assert not re.search(r">\s*(nan|None)\s*<", page)
    assert list(extract_plot_texts(page)) == ["Confusion matrix", "Flow diagram"]


def test_forty_classes(render_report, simulate_predictions, extract_plot_texts):
    classes = [f"diagnosis {number}" for number in range(40)]
    page = render_report(*simulate_predictions(classes, labels=list(range(40)) * 2))
    assert "(8 of 40)" in page
    assert set(classes) <= set(extract_plot_texts(page)["Confusion matrix"])


def test_comparison_has_tables_and_a_point_for_each_reader(
    render_report, simulate_predictions, extract_plot_texts, tmp_path
):
    predictions, metrics = simulate_predictions(["benign", "malignant"])
    point = {"rejected": 0, "sensitivity": metrics["sensitivity"], "specificity": metrics["specificity"]}
    curve = {"auc": metrics["macro_auc"], "roc": {"false_positive_rate": [0, 1], "sensitivity": [0.5, 1]}}
    systems = {
        "ours": {"kind": "model", **point, **curve},
        "checklist": {"kind": "score", "rejected": 0, **curve},
        "=reader": {"kind": "reader", **point},
    }
    row = {"first": "ours", "second": "checklist", "metric": "auc", "test": "DeLong"}
    row |= {"difference": -0.1, "low": -0.2, "high": 0.05, "p_value": 0.0002, "p_holm": None}
    comparison = {"cases": 40, "groups": 40, "excluded": {}, "tests": [row]}
    page = render_report(predictions, metrics | {"systems": systems, "comparison": comparison})
    legend = extract_plot_texts(page)["ROC curves of the compared systems"][-3:]
    assert [text.partition(",")[0] for text in legend] == list(systems)
    assert all(text in page for text in ("(-0.200 to 0.050)", "&lt;0.001", "with DeLong tests"))
    assert "'=reader,reader" in (tmp_path / "tables/systems.csv").read_text("utf-8")


def test_leaky_split_is_marked_in_every_manuscript_file(render_report, simulate_predictions, tmp_path):
    render_report(*simulate_predictions(["a", "b"]), is_leaky=True)
    texts = [path.read_text("utf-8") for path in tmp_path.glob("figures/*.svg")]
    texts += [docx.Document(path).paragraphs[0].text for path in tmp_path.glob("tables/*.docx")]
    assert len(texts) == 8 and all("Leaky split" in text for text in texts)
