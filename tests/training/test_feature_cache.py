from collections import Counter

import pandas as pd
import pytest

import lesionlab
from lesionlab.model.member import Member
from lesionlab.training.feature_cache import FeatureCache

pytestmark = pytest.mark.slow
OPTIONS = {"methods": "mahbod", "backbones": "test_resnet", "size": 32, "pretrained": False, "epochs": 1}


def read_predictions(out):
    return pd.concat(pd.read_csv(path) for path in sorted(out.glob("runs/*/repeat-*/predictions.csv")))


def test_repeats_embed_each_image_once_and_predict_as_without_the_cache(lesions, tmp_path, monkeypatch):
    embedding_counts = Counter()
    compute_rows, compute_cached = Member.compute_row_outputs, FeatureCache.compute_outputs

    def count_rows(member, images, rows):
        embedding_counts.update(rows.tolist())
        return compute_rows(member, images, rows)

    def count_cache_misses(cache, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Member, "compute_row_outputs", count_rows)
            return compute_cached(cache, *arguments)

    monkeypatch.setattr(FeatureCache, "compute_outputs", count_cache_misses)
    lesionlab.benchmark(lesions, out=tmp_path / "cached", repeats=2, cache=False, **OPTIONS)
    assert set(embedding_counts.values()) == {1}

    monkeypatch.setattr(
        FeatureCache, "compute_outputs", lambda _, *rest: compute_cached(FeatureCache(), *rest)
    )
    lesionlab.benchmark(lesions, out=tmp_path / "uncached", repeats=2, cache=False, **OPTIONS)
    pd.testing.assert_frame_equal(
        read_predictions(tmp_path / "cached"), read_predictions(tmp_path / "uncached"), atol=1e-3
    )
