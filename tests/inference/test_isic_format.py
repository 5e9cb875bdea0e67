import numpy as np
import pandas as pd

from lesionlab.inference.isic_format import build_header, build_rows
from lesionlab.model.decision import DecisionRule
from lesionlab.model.label_space import LabelSpace
from lesionlab.model.prediction_rows import OK, UNFAMILIAR, Status
from lesionlab.tables.writing import open_csv_writer


def test_isic_2019_submission_has_every_column_as_floats(tmp_path):
    label_space, path = LabelSpace(["mel", "nv", "scc"]), tmp_path / "submission.csv"
    statuses, probabilities = [Status(OK), Status(UNFAMILIAR)], np.array([[0.25, 0.75, 0]])
    with open_csv_writer(path) as write_rows:
        write_rows([build_header(label_space)])
        write_rows(
            build_rows(label_space, DecisionRule([1 / 3] * 3), ["a.jpg", "b.jpg"], statuses, probabilities)
        )
    submission = pd.read_csv(path, index_col="image")
    assert list(submission) == ["MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"]
    assert (submission.dtypes == np.float64).all()
    assert submission.to_numpy().tolist() == [[0.25, 0.75] + [0] * 7, [0] * 8 + [1]]


def test_isic_2018_submission_has_no_unknown_column():
    label_space = LabelSpace(["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"])
    assert build_header(label_space) == ["image", "MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]


def test_scc_is_part_of_akiec_in_a_model_with_both():
    label_space = LabelSpace(["akiec", "mel", "scc"])
    assert build_header(label_space) == ["image", "MEL", "AKIEC"]
    probabilities = np.array([[0.1, 0.3, 0.6], [0.3, 0.4, 0.3]])
    rows = build_rows(label_space, DecisionRule([1 / 3] * 3), ["a", "b"], [Status(OK)] * 2, probabilities)
    assert np.allclose([row[1:] for row in rows], [[1 / 3, 2 / 3], [4 / 7, 3 / 7]])
