"""Simulate the paired tests of `evaluate`: the type I error rate, and the coverage of the 95% intervals.

python benchmarks/paired_tests.py [SIMULATIONS]

Each system's score is the label times its separation plus standard normal noise. The systems share half of
the noise variance. Where groups have several cases, half of each noise term is common to the group.
To save time, the bootstrap test runs on a quarter of the simulations, with 400 resamples.
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from lesionlab.evaluation import matched_specificity
from lesionlab.evaluation.delong import compare_aucs
from lesionlab.evaluation.matched_specificity import compare_specificity_at_reader
from lesionlab.evaluation.mcnemar import compare_proportions

SEPARATION, WEAKER_SEPARATION, READER_SENSITIVITY = 1.8, 1.3, 0.85
CLASS_FRACTIONS = [0.6, 0.2, 0.1, 0.06, 0.04]
SCENARIOS = {
    "100 cases": (100, 1),
    "400 cases": (400, 1),
    "60 groups of 1 to 7": (60, 7),
    "200 groups of 1 to 7": (200, 7),
}


def simulate_cases(rng, group_count, max_group_size, second_separation):
    """Return class indexes, groups, and two systems' (n_cases, n_classes) scores."""
    groups = np.repeat(np.arange(group_count), rng.integers(1, max_group_size + 1, group_count))
    class_count = len(CLASS_FRACTIONS)
    group_labels, case_labels = (
        rng.choice(class_count, count, p=CLASS_FRACTIONS) for count in (group_count, len(groups))
    )
    labels = np.where(rng.random(len(groups)) < 0.7, group_labels[groups], case_labels)
    noise = rng.normal(size=(3, group_count, class_count))[:, groups]
    noise = (noise + rng.normal(size=noise.shape)) / np.sqrt(2)
    one_hot = np.eye(class_count)[labels]
    first = SEPARATION * one_hot + (noise[0] + noise[1]) / np.sqrt(2)
    return labels, groups, first, second_separation * one_hot + (noise[0] + noise[2]) / np.sqrt(2)


def run_tests(rng, scenario, second_separation, include_bootstrap):
    """Yield the name, the result and the true difference of each test. Class 1 is the malignant one."""
    labels, groups, first, second = simulate_cases(rng, *scenario, second_separation)
    y_true, one_hot = labels == 1, labels[:, None] == np.arange(len(CLASS_FRACTIONS))
    auc_difference = ndtr(SEPARATION / np.sqrt(2)) - ndtr(second_separation / np.sqrt(2))
    yield "auc", compare_aucs(y_true, first[:, 1], second[:, 1], groups), auc_difference
    yield "macro_auc", compare_aucs(one_hot, first, second, groups), auc_difference

    threshold = SEPARATION - ndtri(READER_SENSITIVITY)
    correct = [(scores[:, 1] >= threshold) == y_true for scores in (first, second)]
    second_sensitivity = ndtr(second_separation - threshold)
    for name, mask, expected in (
        ("sensitivity", y_true, READER_SENSITIVITY - second_sensitivity),
        ("specificity", ~y_true, 0),
    ):
        yield name, compare_proportions(correct[0][mask], correct[1][mask], groups[mask]), expected
    is_recalled = [scores[one_hot] >= threshold for scores in (first, second)]
    test = compare_proportions(*is_recalled, groups, labels)
    yield "balanced_accuracy", test, READER_SENSITIVITY - second_sensitivity
    if include_bootstrap:
        reader_threshold = second_separation - ndtri(READER_SENSITIVITY)
        test = compare_specificity_at_reader(y_true, first[:, 1], second[:, 1] >= reader_threshold, groups)
        yield "specificity_at_reader_sensitivity", test, ndtr(threshold) - ndtr(reader_threshold)


def main(simulation_count=2000):
    rng, matched_specificity.RESAMPLE_FACTOR = np.random.default_rng(0), 0.4
    rejections, coverages = defaultdict(list), defaultdict(list)
    for scenario_name, scenario in SCENARIOS.items():
        for index in range(int(simulation_count)):
            for name, test, _ in run_tests(rng, scenario, SEPARATION, index % 4 == 0):
                if test.p_value is not None:
                    rejections[name, scenario_name].append(test.p_value < 0.05)
            for name, test, expected in run_tests(rng, scenario, WEAKER_SEPARATION, index % 4 == 0):
                if test.low is not None:
                    coverages[name, scenario_name].append(test.low <= expected <= test.high)
    for title, outcomes in (("p < 0.05 under the null, %", rejections), ("Coverage, %", coverages)):
        rates = pd.Series({key: 100 * np.mean(values) for key, values in outcomes.items()})
        print(f"{title}\n{rates.unstack()[list(SCENARIOS)].round(1).to_string()}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
