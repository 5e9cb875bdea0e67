import numpy as np
import pytest

from lesionlab.dedup import lsh
from lesionlab.dedup.lsh import find_close_pairs


@pytest.mark.parametrize("index", ["exhaustive", "small", "large"])
def test_lsh_matches_exhaustive_search(monkeypatch, index):
    if index != "exhaustive":
        monkeypatch.setattr(lsh, "_MAX_EXHAUSTIVE_PAIRS", 0)
        monkeypatch.setattr(lsh, "_MAX_EXHAUSTIVE_REFERENCES", 0)
    if index == "large":
        monkeypatch.setattr(lsh, "_MAX_SMALL_INDEX_REFERENCES", 0)
    rng = np.random.default_rng(0)
    bits = rng.random((100, 256)) < 0.5
    queries, references = (
        np.packbits(
            np.repeat(bits, repeat_count, axis=0) ^ (rng.random((100 * repeat_count, 256)) < 0.06), axis=1
        )
        for repeat_count in (2, 3)
    )
    expected = np.nonzero(np.bitwise_count(queries[:, None] ^ references).sum(axis=2) <= 30)
    assert 200 < len(expected[0]) < 600
    assert np.array_equal(find_close_pairs(queries, references, 30), expected)


def test_empty_input_gives_no_pairs():
    hashes, empty = np.zeros((2, 32), np.uint8), np.zeros((0, 32), np.uint8)
    assert [len(find_close_pairs(*arguments, 30)[0]) for arguments in ((hashes, empty), (empty, hashes))] == [
        0,
        0,
    ]
