import shutil

import pandas as pd
import pytest

import lesionlab
from lesionlab.errors import InputError


def test_flipped_label_ranks_first_and_no_id_reaches_the_report(
    run, other_lesions, read_synthetic_table, tmp_path
):
    table = read_synthetic_table(other_lesions)
    flipped_row, unlabelled_row, broken_row = table.index[table["dx"] == "nv"][:3]
    table.loc[[flipped_row, unlabelled_row], "dx"] = ["mel", ""]
    table.loc[broken_row, "path"] = str(
        shutil.copy(__file__, tmp_path / f"{table['image_id'][broken_row]}.jpg")
    )
    result = lesionlab.audit(table, out=tmp_path / "out", label_issues=True, model=run)
    ranking, image = pd.read_csv(tmp_path / "out/label_issues.csv"), table["image_id"][flipped_row]
    assert list(ranking["image"]) == list(result.label_issues["image"]) and len(ranking) == len(table) - 2
    assert list(ranking.loc[0, ["image", "label", "suggested_label"]]) == [image, "mel", "nv"]
    assert not ranking["seen"].any() and "was trained on" not in result.summary()
    assert "looks like nv" in (tmp_path / "out/review.html").read_text()
    assert image not in (tmp_path / "out/report.html").read_text()

    assert lesionlab.audit(table, out=tmp_path / "out", overwrite=True).label_issues is None
    assert not (tmp_path / "out/label_issues.csv").exists()


def test_training_images_of_the_embedding_model_are_reported(run, lesions, tmp_path):
    result = lesionlab.audit(lesions, out=tmp_path, label_issues=True, model=run)
    split = pd.read_csv(run.out / "split.csv").set_index("image")["part"]
    is_overlapping = result.label_issues.set_index("image")["seen"]
    assert (
        is_overlapping[split.index[split == "train"]].all()
        and not is_overlapping[split.index[split == "test"]].any()
    )
    for text in (result.summary(), (tmp_path / "report.html").read_text()):
        assert f"was trained on {is_overlapping.sum()} of these" in text


def test_model_requires_label_issues(tmp_path):
    with pytest.raises(InputError, match="Add --label-issues"):
        lesionlab.audit(tmp_path, out=tmp_path / "out", model="starter")
