import json

import numpy as np
import pandas as pd

import lesionlab


def test_student_learns_from_the_teacher_when_training_labels_are_shuffled(
    run, lesions, read_synthetic_table, tiny_options, tmp_path
):
    table = read_synthetic_table(lesions)
    table["split"] = table["image_id"].map(pd.read_csv(run.out / "split.csv", index_col="image")["part"])
    labels = table[table["split"] == "train"].groupby("lesion_id")["dx"].first()
    shuffled_labels = pd.Series(np.random.default_rng(0).permutation(labels), labels.index)
    table["dx"] = table["lesion_id"].map(shuffled_labels).fillna(table["dx"])

    # Not the teacher's architecture, whose weights the student would start from.
    options = {**tiny_options, "backbone": "test_efficientnet", "epochs": 20}
    student = lesionlab.train(table, from_=run, distill=True, out=tmp_path / "student", **options)
    baseline = lesionlab.train(table, out=tmp_path / "baseline", **options)
    student_auc, baseline_auc = (result.metrics["macro_auc"]["value"] for result in (student, baseline))
    assert student_auc > 0.85 and baseline_auc < 0.7


def test_student_keeps_the_teachers_split_and_is_saved_without_it(run, lesions, tiny_options, tmp_path):
    options = {**tiny_options, "backbone": "test_convnext", "epochs": 1}
    student = lesionlab.train(lesions, from_=run, distill=True, out=tmp_path, **options)
    assert (student.out / "split.csv").read_text() == (run.out / "split.csv").read_text()
    assert [path.name for path in (student.out / "model").glob("test_*.onnx")] == ["test_convnext.onnx"]


def test_teachers_in_a_plan_change_the_student(run, lesions, tmp_path):
    plan = json.loads((run.out / "plan.json").read_text())

    def train_with_teachers(name, teachers):
        (tmp_path / "plan.json").write_text(json.dumps(plan | {"teachers": teachers}))
        return lesionlab.train(lesions, plan=tmp_path / "plan.json", epochs=2, out=tmp_path / name)

    baseline, student = train_with_teachers("baseline", []), train_with_teachers("student", plan["members"])
    assert not student.predictions.equals(baseline.predictions)
    assert "Distilled from: test_resnet" in (student.out / "model/card.md").read_text()
