import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lesionlab
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.errors import InputError
from lesionlab.inference.embeddings import Embedder, normalize_rows

RELEASED = Path(__file__).parents[1] / "model/released"
MODEL, IMAGE_COUNT = RELEASED / "format-3", 12


def write_images(directory, count, seed):
    """Write a data set in which each two consecutive images have one patient, and return its table."""
    directory.mkdir()
    generator, labels = np.random.default_rng(seed), ["nv", "nv", "mel", "mel"] * count
    table = pd.DataFrame(
        {
            "image": [f"{directory.name}{index:02d}.jpg" for index in range(count)],
            "patient_id": [f"P{index // 2:03d}" for index in range(count)],
            "diagnosis": labels[:count],
        }
    )
    for row in table.itertuples():
        draw_lesion(row.diagnosis, generator, (128, 96)).save(directory / row.image, quality=95)
    table.to_csv(directory / "labels.csv", index=False)
    return table


@pytest.fixture
def reference(tmp_path, monkeypatch):
    monkeypatch.setenv("LESIONLAB_CACHE", str(tmp_path / "cache"))
    write_images(tmp_path / "case", IMAGE_COUNT, seed=0)
    return tmp_path / "case"


@pytest.fixture
def classifier():
    return lesionlab.load_model(MODEL, refuse=False)


@pytest.fixture
def embedded_paths(monkeypatch):
    """The files that `Embedder` has run the networks on."""
    paths, embed_chunks = [], Embedder.embed_chunks

    def record_paths(self, sources):
        paths.extend(sources)
        return embed_chunks(self, sources)

    monkeypatch.setattr(Embedder, "embed_chunks", record_paths)
    return paths


def test_result_equals_exhaustive_cosine_search(classifier, reference):
    query = draw_lesion("mel", np.random.default_rng(9), (128, 96))
    table, labels = classifier.find_similar(query, reference, count=3), pd.read_csv(reference / "labels.csv")
    similarities = normalize_rows(classifier.embed(reference)) @ normalize_rows(classifier.embed(query))[0]
    expected = np.argsort(-similarities)[:3]
    assert list(table) == ["image", "rank", "other", "label", "similarity"]
    assert list(table["rank"]) == [1, 2, 3]
    assert (
        table[["other", "label"]].values.tolist() == labels[["image", "diagnosis"]].values[expected].tolist()
    )
    assert np.allclose(table["similarity"], similarities[expected], atol=1e-5)


@pytest.mark.parametrize("spare_count", [0, 32])
@pytest.mark.parametrize(
    "transform",
    [Image.Image.copy, lambda image: image.transpose(Image.Transpose.ROTATE_90).resize((120, 160))],
)
def test_group_of_a_duplicate_is_excluded(classifier, reference, transform, spare_count, monkeypatch):
    monkeypatch.setattr("lesionlab.inference.similarity._SPARE_CANDIDATES", spare_count)
    query = transform(Image.open(reference / "case02.jpg"))
    others = list(classifier.find_similar(query, reference, count=99)["other"])
    assert len(others) == IMAGE_COUNT - 2 and not {"case02.jpg", "case03.jpg"} & set(others)
    assert list(classifier.find_similar(query, reference, count=2)["other"]) == others[:2]


def test_unlabelled_reference_row_excludes_its_patient(classifier, reference):
    table = pd.read_csv(reference / "labels.csv")
    table.assign(diagnosis=table["diagnosis"].mask(table.index.isin([0, 4]))).to_csv(
        reference / "labels.csv", index=False
    )
    others = classifier.find_similar(reference / "case00.jpg", reference, count=99)["other"]
    assert sorted(others) == list(table["image"].drop([0, 1, 4]))


def test_patient_ids_of_a_query_directory_exclude_the_patient(classifier, reference, tmp_path):
    write_images(tmp_path / "new", 4, seed=1)
    table = classifier.find_similar(tmp_path / "new", reference, count=99)
    others = set(table["other"][table["image"] == "new03.jpg"])
    assert len(others) == IMAGE_COUNT - 2 and not {"case02.jpg", "case03.jpg"} & others


def test_images_without_a_prediction_and_unreadable_cases_have_no_rows(reference, non_lesion_images):
    (reference / "case11.jpg").write_bytes(b"no image")
    classifier = lesionlab.load_model(MODEL)
    assert classifier.find_similar([non_lesion_images["blank"], reference / "case11.jpg"], reference).empty
    assert len(classifier.build_index(reference).table) == IMAGE_COUNT - 1


def test_each_file_is_embedded_once_across_calls_and_models(classifier, reference, embedded_paths):
    index = classifier.build_index(reference)
    assert classifier.build_index(reference) is index
    expected = classifier.find_similar(reference, index)
    pd.testing.assert_frame_equal(
        lesionlab.load_model(MODEL, refuse=False).find_similar(reference, reference), expected
    )
    assert len(embedded_paths) == IMAGE_COUNT
    draw_lesion("nv", np.random.default_rng(5), (128, 96)).save(reference / "case05.jpg")
    assert classifier.build_index(reference) is not index
    assert [path.name for path in embedded_paths[IMAGE_COUNT:]] == ["case05.jpg"]


def test_changed_label_is_returned(classifier, reference):
    classifier.build_index(reference)
    (reference / "labels.csv").write_text((reference / "labels.csv").read_text().replace(",mel", ",bcc"))
    assert set(classifier.find_similar(reference, reference, count=99)["label"]) == {"nv", "bcc"}


def test_damaged_cache_is_recomputed(classifier, reference, tmp_path):
    expected = classifier.find_similar(reference, reference)
    for path in (tmp_path / "cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-40])
    pd.testing.assert_frame_equal(
        lesionlab.load_model(MODEL, refuse=False).find_similar(reference, reference), expected
    )


def test_cache_holds_no_id_and_can_be_disabled_or_cleared(classifier, reference, tmp_path):
    classifier.build_index(reference, cache=False)
    assert not (tmp_path / "cache").exists()
    lesionlab.load_model(MODEL).build_index(reference)
    paths = list((tmp_path / "cache").rglob("*.npz"))
    assert {name for path in paths for name in np.load(path)} == {
        "digests",
        "embeddings",
        "fingerprints",
        "pairs",
    }
    lesionlab.cache(clear=True)
    assert not any(path.exists() for path in paths)


def test_invalid_arguments_are_rejected(classifier, reference, tmp_path):
    with pytest.raises(InputError, match="count must be a positive integer"):
        classifier.find_similar(reference, reference, count=0)
    with pytest.raises(InputError, match="another model"):
        lesionlab.load_model(RELEASED / "format-2").find_similar(reference, classifier.build_index(reference))
    unlabelled = shutil.copytree(reference, tmp_path / "unlabelled", ignore=shutil.ignore_patterns("*.csv"))
    with pytest.raises(InputError, match="has no labels"):
        classifier.find_similar(reference, unlabelled)


def test_command_writes_the_cases_beside_out_and_replaces_no_input(classifier, reference, tmp_path):
    options = {"model": MODEL, "refuse": False, "similar": reference}
    result = lesionlab.predict(reference, out=tmp_path / "out.csv", **options)
    expected = classifier.find_similar(reference, reference)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.similar.csv"), expected)
    assert len(result.table) == IMAGE_COUNT and "out.similar.csv" in result.summary()
    with pytest.raises(InputError, match="is an input"):
        lesionlab.predict(reference / "case00.jpg", out=reference / "labels.csv", overwrite=True, **options)
    write_images(tmp_path / "new", 4, seed=1)
    with pytest.raises(InputError, match="is an input"):
        lesionlab.predict(tmp_path / "new", out=tmp_path / "new/labels.csv", overwrite=True, **options)


def test_metadata_ids_exclude_the_patient_and_not_an_equal_lesion_number(classifier, reference):
    table = pd.read_csv(reference / "labels.csv")
    table.assign(lesion_id=table.index % 2 + 1).to_csv(reference / "labels.csv", index=False)
    query = draw_lesion("mel", np.random.default_rng(9), (128, 96))
    metadata = pd.DataFrame({"image": ["0"], "Patient ID": ["p-1"], "lesion_id": [1]})
    others = classifier.find_similar(query, reference, count=99, metadata=metadata)["other"]
    assert sorted(others) == list(table["image"].drop([2, 3]))


def test_outputs_in_the_reference_directory_do_not_change_its_labels(classifier, reference):
    expected = classifier.build_index(reference).table
    lesionlab.predict(reference, model=MODEL, refuse=False, similar=reference, out=reference / "out.csv")
    pd.testing.assert_frame_equal(classifier.build_index(reference).table, expected)
