from types import SimpleNamespace

import pandas as pd

from lesionlab.pipeline import subsampling
from lesionlab.pipeline.config import parse_run_config

IMAGE_COUNT = 10_000


def test_contention_causes_subsampling_and_a_resumed_run_repeats_it(monkeypatch):
    dataset = SimpleNamespace(table=pd.DataFrame({"label": ["nv", "mel"] * (IMAGE_COUNT // 2)}), notes=[])
    plan = SimpleNamespace(config=parse_run_config("auto", {}, {"minutes": 2, "device": "cpu"}))
    monkeypatch.setattr(subsampling, "_measure_decode_seconds", lambda *_: 0.002)
    monkeypatch.setattr(
        subsampling, "subsample_dataset", lambda _, __, *counts: SimpleNamespace(notes=[], counts=counts)
    )

    def subsample_at_contention(contention, interrupted):
        monkeypatch.setattr(subsampling, "measure_cpu_contention", lambda: contention)
        return subsampling.subsample_to_time_limit(dataset, plan, interrupted)

    assert subsample_at_contention(1.1, {})[0] is dataset
    sample, timings = subsample_at_contention(4, {})
    assert sample is not dataset
    assert subsample_at_contention(1, {"images": IMAGE_COUNT, "decoding": timings})[0].counts == sample.counts
