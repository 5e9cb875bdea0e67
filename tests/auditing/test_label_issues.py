import numpy as np
import pandas as pd
import pytest

from lesionlab.auditing.label_issues import LabelIssues, rank_labels
from lesionlab.errors import InputError


def generate_clusters(counts, separation=6, seed=0):
    """Return a table with one group per image, and embeddings with one Gaussian cluster per class."""
    labels = np.repeat(list(counts), list(counts.values()))
    embeddings = np.random.default_rng(seed).normal(size=(len(labels), 8))
    embeddings[np.arange(len(labels)), pd.factorize(labels)[0]] += separation
    names = [f"image{index}" for index in range(len(labels))]
    return pd.DataFrame({"image": names, "label": labels, "group": names}), embeddings


def test_flipped_labels_rank_first_and_clean_labels_are_not_marked():
    table, embeddings = generate_clusters({"nv": 60, "mel": 40, "bcc": 40})
    assert not rank_labels(table, embeddings)["probable_issue"].any()
    table.loc[[3, 70, 130], "label"] = ["bcc", "nv", "mel"]
    ranking = rank_labels(table, embeddings)
    assert ranking["suggested_label"].head(3).to_dict() == {3: "nv", 70: "mel", 130: "bcc"}
    assert list(ranking["probable_issue"]) == list(ranking["rank"] <= 3)


def test_images_of_one_group_do_not_confirm_each_other():
    table, embeddings = generate_clusters({"nv": 60, "mel": 60})
    embeddings[:10, 7] += 30
    table.loc[:9, ["label", "group"]] = ["mel", "one patient"]
    assert set(rank_labels(table, embeddings).index[:10]) == set(range(10))


def test_rare_and_partial_labels_come_last_without_a_score():
    table, embeddings = generate_clusters({"melanmoa": 1, "benign, no diagnosis": 9, "nv": 20, "mel": 20})
    ranking = rank_labels(table, embeddings, ["benign, no diagnosis"])
    assert list(ranking.index[ranking["score"].isna()]) == list(ranking.index[-10:]) == list(range(10))
    (warning,) = LabelIssues(ranking.assign(seen=False), "a model").list_warnings()
    assert "no score for 10 images" in warning


def test_single_scorable_class_is_rejected():
    with pytest.raises(InputError, match="two classes with at least 5 groups"):
        rank_labels(*generate_clusters({"nv": 20, "mel": 4}))
