import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lesionlab
from lesionlab.errors import InputError


def test_training_data_is_reduced_to_the_test_split(run, lesions, tmp_path):
    result = lesionlab.evaluate(lesions, model=run, out=tmp_path)
    assert result.metrics["excluded_as_seen"] == (pd.read_csv(run.out / "split.csv")["part"] != "test").sum()
    assert result.metrics["macro_auc"] == run.metrics["macro_auc"]


def test_one_hot_labels_match_in_any_spelling_and_order(run, other_lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(other_lesions)
    one_hot = pd.get_dummies(table["dx"].str.upper(), dtype=float)[["MEL", "NV", "VASC", "BCC"]]
    one_hot.assign(image=table["image_id"]).to_csv(tmp_path / "labels.csv", index=False)
    images = other_lesions / "images"
    result = lesionlab.evaluate(images, labels=tmp_path / "labels.csv", model=run, out=tmp_path / "out")
    assert list(result.predictions["label"]) == list(table["dx"])
    assert result.metrics["macro_auc"]["value"] > 0.85 and result.metrics["excluded_as_seen"] == 0


def test_class_outside_the_model_is_reported_separately(run, other_lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(other_lesions).replace({"dx": {"vasc": "dermatofibroma"}})
    metrics = lesionlab.evaluate(table, model=run, out=tmp_path).metrics
    unknown_count = (table["dx"] == "dermatofibroma").sum()
    assert metrics["unknown_classes"]["dermatofibroma"]["images"] == unknown_count
    assert metrics["images"] == len(table) - unknown_count


def test_binary_labels_sum_the_model_classes(run, other_lesions, read_synthetic_table, tmp_path):
    binary_result = lesionlab.evaluate(other_lesions, model=run, task="malignancy", out=tmp_path)
    predictions = lesionlab.predict(
        other_lesions, model=run, metadata=read_synthetic_table(other_lesions)
    ).table
    assert np.allclose(binary_result.predictions["p_malignant"], predictions["p_malignant"])
    assert (
        binary_result.metrics["positive"] == "malignant" and binary_result.metrics["macro_auc"]["value"] > 0.8
    )


def test_duplicate_of_a_training_image_excludes_its_group(
    run, lesions, other_lesions, read_synthetic_table, tmp_path
):
    split = pd.read_csv(run.out / "split.csv")
    source = lesions / "images" / f"{split['image'][split['part'] == 'validation'].iloc[0]}.jpg"
    Image.open(source).rotate(90, expand=True).resize((150, 150)).save(tmp_path / "new.jpg", quality=60)
    table = read_synthetic_table(other_lesions)
    table = pd.concat([table, table.head(1).assign(image_id="new", path=str(tmp_path / "new.jpg"))])
    result = lesionlab.evaluate(table, model=run, out=tmp_path / "out")
    assert result.metrics["excluded_as_seen"] == (table["lesion_id"] == table["lesion_id"].iloc[0]).sum()


@pytest.mark.parametrize(
    ("pattern", "confirmation", "is_excluded"),
    [
        ("{:02d}", None, False),
        ("{:02d}", "option", True),
        ("{:02d}", "duplicate", True),
        ("IP_{:07d}", None, True),
    ],
)
def test_ids_count_only_within_one_collection(
    pattern, confirmation, is_excluded, lesions, other_lesions, read_synthetic_table, tmp_path
):
    def assign_patient_ids(directory):
        table = (
            read_synthetic_table(directory)
            .drop_duplicates("lesion_id")
            .drop(columns=["lesion_id", "image_id"])
        )
        return table.assign(patient_id=[pattern.format(number) for number in range(len(table))])

    first = assign_patient_ids(lesions).head(50).assign(split=["train"] * 40 + ["test"] * 10)
    run = lesionlab.train(first, out=tmp_path / "run", method="metadata")
    second = assign_patient_ids(other_lesions)
    if confirmation == "duplicate":
        second = pd.concat([first.head(1).drop(columns="split"), second.iloc[1:]])
    result = lesionlab.evaluate(
        second, model=run, out=tmp_path / "out", same_collection=confirmation == "option"
    )
    assert result.metrics["excluded_as_seen"] == 40 * is_excluded
    assert any("--same-collection" in warning for warning in result.warnings) != is_excluded


def test_full_overlap_or_disjoint_classes_raise_input_error(run, lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(lesions)
    with pytest.raises(InputError, match="overlap with the training data"):
        lesionlab.evaluate(table[~table["image_id"].isin(run.predictions["image"])], model=run, out=tmp_path)
    with pytest.raises(InputError, match="has the classes"):
        lesionlab.evaluate(table.assign(dx=table["sex"]), model=run, out=tmp_path)
    with pytest.raises(InputError, match="contains the model"):
        lesionlab.evaluate(table, model=run, out=run.out, overwrite=True)


@pytest.mark.parametrize(
    ("training_patterns", "test_patterns"),
    [
        ({"person": "P{}"}, {"person": "P{}"}),
        ({"person": "P{}"}, {"patient_id": "p{}"}),
        ({"patient_id": "{:04d}"}, {"patient_id": "{}"}),
        ({"patient_id": "P{}", "lesion_id": "L{}"}, {"lesion_id": "L{}"}),
    ],
)
def test_training_ids_match_across_columns_and_spellings(
    training_patterns, test_patterns, lesions, other_lesions, read_synthetic_table, tmp_path
):
    def assign_ids(directory, patterns):
        table = (
            read_synthetic_table(directory)
            .drop_duplicates("lesion_id")
            .drop(columns=["lesion_id", "image_id"])
            .head(50)
        )
        ids = {name: [pattern.format(n) for n in range(len(table))] for name, pattern in patterns.items()}
        return table.assign(**ids), "person" if "person" in ids else None

    first, column = assign_ids(lesions, training_patterns)
    first["split"] = ["train"] * 40 + ["test"] * 10
    run = lesionlab.train(first, out=tmp_path / "run", method="metadata", group_column=column)
    second, column = assign_ids(other_lesions, test_patterns)
    result = lesionlab.evaluate(
        second, model=run, out=tmp_path / "out", same_collection=True, group_column=column
    )
    assert result.metrics["excluded_as_seen"] == 40


def test_model_determines_the_malignant_classes(run, lesions, other_lesions, read_synthetic_table, tmp_path):
    melanoma = lesionlab.train(
        lesions, out=tmp_path / "run", method="metadata", task="malignancy", positive="mel"
    )
    table = read_synthetic_table(other_lesions)
    table.loc[0, "dx"] = "scc"
    result = lesionlab.evaluate(table, model=melanoma, out=tmp_path / "out")
    labels = result.predictions["label"]
    assert result.metrics["unknown_classes"]["scc"]["malignant"] is None
    assert list(labels) == [{"mel": "malignant", "scc": "scc"}.get(name, "benign") for name in table["dx"]]
    with pytest.raises(InputError, match=r"counts bcc as benign.*--positive mel"):
        lesionlab.evaluate(other_lesions, model=melanoma, task="malignancy", out=tmp_path / "other")
    with pytest.raises(InputError, match="one class, benign, for both bcc and nv"):
        lesionlab.evaluate(other_lesions, model=melanoma, positive="mel,bcc", out=tmp_path / "other")


@pytest.mark.parametrize("task", ["diagnosis", "malignancy"])
def test_positive_gives_a_melanoma_only_analysis(task, run, other_lesions, read_synthetic_table, tmp_path):
    table = read_synthetic_table(other_lesions)
    result = lesionlab.evaluate(table, model=run, positive="melanoma", task=task, out=tmp_path)
    expected = lesionlab.predict(other_lesions, model=run, metadata=table).table["p_mel"]
    assert np.allclose(result.predictions["p_malignant"], expected)
    screening = result.metrics["flag"]
    assert screening["per_image"]["malignant"] == (table["dx"] == "mel").sum()
    assert screening["threshold_positive_count"] < run.metrics["flag"]["threshold_positive_count"]


def test_tabular_inputs_are_read_from_the_data(lesions, other_lesions, read_synthetic_table, tmp_path):
    def read_with_diameters(directory):
        table = read_synthetic_table(directory)
        noise = np.random.default_rng(0).normal(size=len(table))
        return table.assign(diameter=(5 + 2 * (table["dx"] == "mel") + noise).round(1))

    run = lesionlab.train(read_with_diameters(lesions), method="knn", inputs="diameter", out=tmp_path / "run")
    table = read_with_diameters(other_lesions)
    present = lesionlab.evaluate(table, model=run, out=tmp_path / "present").metrics
    absent = lesionlab.evaluate(table.drop(columns="diameter"), model=run, out=tmp_path / "absent")
    assert present["log_loss"]["value"] < present["without_metadata"]["log_loss"]["value"]
    assert any("'diameter' has no values" in warning for warning in absent.warnings)


def test_operating_point_is_independent_of_the_test_data(run, other_lesions, read_synthetic_table, tmp_path):
    def evaluate_table(table, **options):
        return lesionlab.evaluate(table, model=run, out=tmp_path, overwrite=True, **options)

    table = read_synthetic_table(other_lesions)
    first, second = (
        evaluate_table(half, sensitivity=0.5).metrics["flag"] for half in (table[:30], table[30:])
    )
    assert first["threshold"] == second["threshold"] > run.metrics["flag"]["threshold"]
    assert first["target_sensitivity"] == 0.5
    predictions = evaluate_table(table, threshold=0.3).predictions
    assert list(predictions["flagged"]) == list(predictions["p_malignant"] >= 0.3)


@pytest.mark.slow
def test_two_models_are_compared_on_images_without_training_overlap(
    run, lesions, other_lesions, read_synthetic_table, tmp_path
):
    other_table = read_synthetic_table(other_lesions).assign(image_id=lambda table: "O" + table["image_id"])
    # The second model has the same classes in another spelling and order.
    second = lesionlab.train(
        other_table.replace({"dx": {"nv": "Nevus"}}), method="metadata", out=tmp_path / "second"
    )
    table = pd.concat([read_synthetic_table(lesions), other_table])
    result = lesionlab.evaluate(table, model=[run, second], out=tmp_path / "both")
    assert set(result.predictions["image"]) == {*run.predictions["image"], *second.predictions["image"]}

    unseen = table[table["image_id"].isin(result.predictions["image"])]
    files = [
        lesionlab.evaluate(unseen, model=model, out=tmp_path / str(index)).out / "predictions.csv"
        for index, model in enumerate([run, second])
    ]
    expected = lesionlab.evaluate(unseen, predictions=files, out=tmp_path / "files").metrics["comparison"]
    comparison = result.metrics["comparison"]
    assert comparison["with"] == "second"
    for key, estimate in expected["difference"].items():
        assert comparison["difference"][key]["value"] == pytest.approx(estimate["value"])


def test_models_with_different_classes_are_compared_on_malignancy(run, lesions, other_lesions, tmp_path):
    binary, melanoma = (
        lesionlab.train(lesions, method="metadata", task="malignancy", positive=positive, out=tmp_path / name)
        for name, positive in (("binary", None), ("melanoma", "mel"))
    )
    result = lesionlab.evaluate(
        other_lesions, model={"a": run, "b": binary, "c": run}, out=tmp_path / "three"
    )
    table = pd.read_csv(result.out / "comparison.csv").set_index(["first", "second"]).sort_index()
    assert list(table.loc[("a", "b"), "metric"]) == ["auc", "sensitivity", "specificity"]
    assert list(table.loc[("a", "c"), "p_value"]) == [1] * 5
    for options, message in [
        ({"model": [run, run], "recalibrate": True}, "single --model"),
        ({"model": [run, melanoma]}, "counts bcc as malignant, unlike melanoma"),
    ]:
        with pytest.raises(InputError, match=message):
            lesionlab.evaluate(other_lesions, out=tmp_path / "out", **options)
    with pytest.raises(InputError, match="contains the model"):
        lesionlab.evaluate(other_lesions, model=[run, binary], out=binary.out, overwrite=True)
