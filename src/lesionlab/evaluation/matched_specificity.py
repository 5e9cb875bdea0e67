"""A score's specificity at a reader's sensitivity, against the reader's own specificity."""

import numpy as np

from lesionlab.evaluation.curves import accumulate_counts, count_by_score
from lesionlab.evaluation.intervals import TAIL_PROBABILITY, generate_group_weights
from lesionlab.evaluation.paired import PairedTest

RESAMPLE_FACTOR = 4
"""More resamples than for an interval, because the smallest possible p-value is 2 / (resamples + 1)."""
_TEST_NAME = "paired bootstrap"


def compare_specificity_at_reader(
    y_true: np.ndarray, scores: np.ndarray, decisions: np.ndarray, groups: np.ndarray
) -> PairedTest:
    """Compare the ROC curve of `scores` with a reader's point, at the reader's sensitivity.

    Each resample matches the sensitivity anew, so the interval includes the uncertainty of the reader's
    sensitivity and of the threshold. The curve is linear across tied scores.

    Args:
        y_true: Boolean mask of the malignant cases.
        scores: Each case's score; higher is more likely malignant.
        decisions: Boolean mask of the cases that the reader calls positive.
        groups: Each case's group id.

    Returns:
        The score's specificity, then the reader's; undefined unless both classes are present. The interval
        and the p-value need two groups of each class.
    """
    group_ids, groups = np.unique(groups, return_inverse=True)
    positive_groups, negative_groups = groups[y_true], groups[~y_true]
    min_group_count = min(len(np.unique(positive_groups)), len(np.unique(negative_groups)))
    if not min_group_count:
        return PairedTest(_TEST_NAME)
    score_counts = count_by_score(y_true, scores, groups, np.unique(scores[y_true]))
    reader_counts = np.stack([np.bincount(groups, decisions & mask) for mask in (y_true, ~y_true)])
    rng = np.random.default_rng(0)
    batches: list[np.ndarray] = []
    mean_group_size = y_true.sum() / len(np.unique(positive_groups))
    for weights in generate_group_weights(len(group_ids), len(y_true), rng, RESAMPLE_FACTOR):
        targets, reader_false_positives = reader_counts @ weights.T
        if batches:
            # Half a discordant group in each direction, which the sample may lack by chance.
            pseudo_weights = rng.standard_gamma(0.5, (2, len(weights))) * mean_group_size
            targets += pseudo_weights[0] - pseudo_weights[1]
        false_positives, negative_totals = _match_true_positives(score_counts @ weights.T, targets)
        batches.append(1 - np.stack([false_positives, reader_false_positives]) / negative_totals)
    specificities = np.hstack(batches).clip(0, 1)
    test = PairedTest(_TEST_NAME, *specificities[:, 0].tolist())
    if min_group_count < 2:
        return test
    differences = (specificities[0, 1:] - specificities[1, 1:]).round(12)
    tail_count = min((differences <= 0).sum(), (differences >= 0).sum())
    low, high = np.quantile(differences, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    return test.add_inference(low, high, min(2 * (tail_count + 1) / (len(differences) + 1), 1))


def _match_true_positives(counts: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fewest false positives that give `targets` true positives, and the total of the negatives.

    `counts` has the rows of `count_by_score`, and one column for each of `targets`.
    """
    true_positives, false_positives, negative_totals = accumulate_counts(counts)
    indexes = (true_positives < targets * (1 - 1e-12)).sum(axis=0)
    is_unreachable = indexes == len(true_positives)
    cells = indexes - is_unreachable, np.arange(len(targets))
    excess_fractions = (true_positives[cells] - targets) / counts[2::3][cells]
    matched = false_positives[cells] - excess_fractions * counts[1::3][cells]
    return np.select([targets <= 0, is_unreachable], [0, negative_totals], matched), negative_totals
