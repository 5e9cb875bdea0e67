import numpy as np

import lesionlab
from lesionlab.datasets.synthetic import draw_lesion
from lesionlab.model.ensemble import BUNDLED_DIRECTORIES
from lesionlab.model.manifest import read_manifest


def test_starters_are_small_and_have_the_same_classes():
    directories = BUNDLED_DIRECTORIES.values()
    assert sum(file.stat().st_size for directory in directories for file in directory.iterdir()) < 80e6
    expected = ["akiec", "bcc", "bkl", "df", "mel", "nv", "scc", "vasc"]
    assert [read_manifest(directory).classes for directory in directories] == [expected] * 2


def test_starter_is_the_default_model(non_lesion_images, caplog):
    table = lesionlab.predict(
        [draw_lesion("nv", np.random.default_rng(0)), non_lesion_images["window"]]
    ).table
    assert list(table["status"]) == ["ok", "unfamiliar"] and "CC BY-NC 4.0" in caplog.text


def test_starter_excludes_ham10000_overlap_and_generalises(real_data, tmp_path):
    ham10000 = lesionlab.evaluate(
        real_data / "ham10000", where="dx=df,vasc", out=tmp_path / "ham10000"
    ).metrics
    assert (ham10000["images"], ham10000["excluded_as_seen"]) == (9, 248)
    official = lesionlab.evaluate(real_data / "isic2018-validation", out=tmp_path / "official").metrics
    assert official["macro_auc"]["value"] > 0.97


def test_model_initialised_from_starter_inherits_its_licence(other_lesions, tmp_path):
    lesionlab.train(other_lesions, from_="starter-fast", size=32, epochs=1, out=tmp_path)
    assert "> **Licence: CC BY-NC 4.0**" in (tmp_path / "model/card.md").read_text()
