"""The paired tests, against published examples, direct formulas and simulation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, roc_curve

from lesionlab.evaluation import matched_specificity
from lesionlab.evaluation.curves import compute_roc_vertices
from lesionlab.evaluation.delong import compare_aucs
from lesionlab.evaluation.matched_specificity import compare_specificity_at_reader
from lesionlab.evaluation.mcnemar import compare_proportions, compute_clustered_statistic
from lesionlab.evaluation.paired import adjust_p_values

# DeLong, DeLong and Clarke-Pearson (1988), as analysed in the SAS/STAT example "Comparing Receiver Operating
# Characteristic Curves": albumin in dg/l, the K-G score and the outcome of 43 patients.
ALBUMIN = (
    "30 32 39 28 32 9 25 16 38 37 32 38 41 36 43 36 23 42 40 35 38 30 45 37 31 41 43 43 32 26 33 17 37 33 "
    "42 35 29 21 28 40 33 37 36"
)
KG_SCORES = "10 5 3 6 3 5 8 5 5 6 4 6 5 5 4 4 6 4 6 6 7 8 5 5 6 6 5 4 5 6 6 7 5 7 6 5 9 7 8 7 6 5 5"
OUTCOMES = "0 1 1 0 1 0 0 1 1 1 1 1 1 1 1 0 1 0 0 1 1 0 1 1 1 1 1 1 1 1 0 0 1 1 1 1 0 1 0 1 1 1 1"


def simulate_scores(rng, group_count=120, group_size=4):
    """Return labels, two equally accurate systems' scores, and groups with strongly correlated errors."""
    groups = np.repeat(np.arange(group_count), group_size)
    y_true = (rng.random(group_count) < 0.4)[groups] ^ (rng.random(len(groups)) < 0.1)
    first, second = (
        y_true + rng.normal(size=(2, group_count))[:, groups] + rng.normal(0, 0.4, (2, len(groups)))
    )
    return y_true, first, second, groups


def expand_discordant_counts(first_only, second_only, concordant):
    counts = [first_only, second_only, concordant]
    return (
        np.repeat([True, False, True], counts),
        np.repeat([False, True, True], counts),
        np.arange(sum(counts)),
    )


def test_delong_reproduces_the_published_example():
    albumin, kg_scores, outcomes = (np.array(text.split(), int) for text in (ALBUMIN, KG_SCORES, OUTCOMES))
    test = compare_aucs(outcomes == 1, albumin, -kg_scores, np.arange(43))
    assert test.name == "DeLong"
    assert (test.difference, test.low, test.high) == pytest.approx((0.0108, -0.1761, 0.1976), abs=5e-5)
    assert stats.chi2.isf(test.p_value, 1) == pytest.approx(0.0127, abs=5e-5)


def test_clustered_delong_has_obuchowskis_variance():
    y_true, first, second, groups = simulate_scores(np.random.default_rng(0), 30)
    first, second = first.round(), second.round()
    kernels = [(np.sign(scores[y_true, None] - scores[~y_true]) + 1) / 2 for scores in (first, second)]
    kernel, components, degrees, sums = kernels[0] - kernels[1], [], [], []
    for mask, placements in ((y_true, kernel.mean(axis=1)), (~y_true, kernel.mean(axis=0))):
        sums.append(np.bincount(groups[mask], placements - kernel.mean(), 30) / mask.sum())
        degrees.append(len(set(groups[mask])) - 1)
        components.append((degrees[-1] + 1) / degrees[-1] * sums[-1] @ sums[-1])
    standard_error = np.sqrt(sum(components) + 2 * 30 / 29 * sums[0] @ sums[1])
    degrees_of_freedom = sum(components) ** 2 / (np.square(components) / degrees).sum()
    test = compare_aucs(y_true, first, second, groups)
    assert test.name == "clustered DeLong"
    assert test.first_value == pytest.approx(roc_auc_score(y_true, first))
    assert test.p_value == pytest.approx(
        2 * stats.t.sf(abs(kernel.mean()) / standard_error, degrees_of_freedom)
    )


def test_class_means_equal_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    labels, (first, second) = rng.choice(3, 90, p=[0.7, 0.2, 0.1]), rng.dirichlet(np.ones(3), (2, 90))
    test = compare_aucs(np.eye(3, dtype=bool)[labels], first, second, np.arange(90))
    assert test.second_value == pytest.approx(roc_auc_score(labels, second, multi_class="ovr"))
    y_pred = first.argmax(axis=1), second.argmax(axis=1)
    test = compare_proportions(y_pred[0] == labels, y_pred[1] == labels, np.arange(90), labels)
    assert test.first_value == pytest.approx(balanced_accuracy_score(labels, y_pred[0]))
    assert test.low < test.difference < test.high


def test_mcnemar_is_exact_for_few_discordant_pairs():
    test = compare_proportions(*expand_discordant_counts(1, 7, 13))
    assert (test.name, test.p_value) == ("exact McNemar", pytest.approx(stats.binomtest(1, 8).pvalue))
    # Bonett and Price's interval is Wald's, with one more pair in each discordant cell.
    margin = stats.norm.isf(0.025) * np.sqrt((10 / 23 - (6 / 23) ** 2) / 23)
    assert (test.low, test.high) == pytest.approx((-6 / 23 - margin, -6 / 23 + margin))
    test = compare_proportions(*expand_discordant_counts(30, 10, 60))
    assert (test.name, test.p_value) == ("McNemar", pytest.approx(stats.chi2.sf(20**2 / 40, 1)))


def test_clustered_mcnemar_reproduces_the_published_example():
    # Obuchowski (1998): PET minus SPECT in 21 patients. Durkalski et al. (2003) report the statistic 2.86.
    group_sums = np.array([-2, -2, -1, -1, -1, 1, *[0] * 15])
    assert compute_clustered_statistic(group_sums) == pytest.approx(2.86, abs=0.005)


def test_exact_clustered_mcnemar_is_the_permutation_test_of_groups():
    group_sums = np.array([3, 2, 2, 1, 1, -1, 4, -2])
    groups = np.repeat(np.arange(8), abs(group_sums))
    test = compare_proportions((group_sums > 0)[groups], (group_sums < 0)[groups], groups)
    expected = stats.permutation_test([group_sums], np.sum, permutation_type="samples").pvalue
    assert (test.name, test.p_value) == ("exact clustered McNemar", pytest.approx(expected))


def test_repeating_each_case_within_its_group_adds_no_evidence():
    y_true, first, second, groups = simulate_scores(np.random.default_rng(1), 300, 1)
    for compare, arrays in (
        (compare_aucs, (y_true, first, second, groups)),
        (compare_proportions, (first > 0.5, second > 0.7, groups)),
        (compare_specificity_at_reader, (y_true, first, second > 0.5, groups)),
    ):
        original, repeated = compare(*arrays), compare(*(array.repeat(5) for array in arrays))
        assert repeated.difference == pytest.approx(original.difference)
        assert repeated.p_value == pytest.approx(original.p_value, abs=0.01)


@pytest.mark.parametrize("group_size", [1, 4])
def test_five_percent_of_null_p_values_are_significant(group_size):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(600):
        y_true, first, second, groups = simulate_scores(rng, group_size=group_size)
        is_correct = (first > 0.5) == y_true, (second > 0.5) == y_true
        tests = (
            compare_aucs(y_true, first, second, groups),
            compare_proportions(*is_correct, groups),
            compare_proportions(*is_correct, groups, y_true),
        )
        p_values.append([test.p_value for test in tests])
    assert (np.array(p_values) < 0.05).mean(axis=0) == pytest.approx([0.05] * 3, abs=0.025)


def test_matched_specificity_keeps_its_type_one_error_rate(monkeypatch):
    monkeypatch.setattr(matched_specificity, "RESAMPLE_FACTOR", 0.2)
    rng = np.random.default_rng(0)
    p_values = [
        compare_specificity_at_reader(y_true, first, second > 0.3, groups).p_value
        for y_true, first, second, groups in (simulate_scores(rng, 80, 3) for _ in range(200))
    ]
    assert 0.01 <= np.mean(np.array(p_values) < 0.05) <= 0.08


def test_matched_specificity_is_on_the_roc_curve():
    y_true, first, second, groups = simulate_scores(np.random.default_rng(0), 60)
    decisions = second > 0.3
    sensitivity = decisions[y_true].mean()
    false_positive_rates, sensitivities, _ = roc_curve(y_true, first, drop_intermediate=False)
    test = compare_specificity_at_reader(y_true, first, decisions, groups)
    assert test.first_value == pytest.approx(1 - false_positive_rates[sensitivities >= sensitivity].min())
    assert test.second_value == pytest.approx(1 - decisions[~y_true].mean())
    constant = compare_specificity_at_reader(y_true, np.zeros(len(y_true)), decisions, groups)
    assert constant.first_value == pytest.approx(1 - sensitivity)


@pytest.mark.parametrize(("decision", "expected"), [(False, 1), (True, 0.5)])
def test_reader_with_a_constant_decision_is_matched(decision, expected):
    y_true = np.array([False, True, False, True])
    test = compare_specificity_at_reader(y_true, np.arange(4.0), np.full(4, decision), np.arange(4))
    assert (test.first_value, test.second_value) == (expected, 1 - decision)


def test_degenerate_data_gives_undefined_or_neutral_results():
    y_true, first, second, groups = simulate_scores(np.random.default_rng(0), 20)
    no_cases, one_class = np.zeros(0, bool), np.zeros_like(y_true)
    assert compare_aucs(one_class, first, second, groups).difference is None
    assert compare_specificity_at_reader(one_class, first, second > 0, groups).difference is None
    assert compare_proportions(no_cases, no_cases, no_cases).difference is None
    assert compare_aucs(groups == 0, first, second, groups).p_value is None
    assert compare_aucs(y_true, first, first, groups)[3:] == (0, 0, 1)
    identical = compare_proportions(y_true, y_true, groups)
    assert identical.p_value == 1 and identical.low < 0 < identical.high


def test_holm_correction_skips_undefined_p_values():
    assert adjust_p_values([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])
    assert adjust_p_values([None]) == [None]


@pytest.mark.parametrize("decimals", [0, 6])
def test_thinned_roc_curve_keeps_its_area(decimals):
    y_true, first, _, _ = simulate_scores(np.random.default_rng(0), 2000)
    rates, sensitivities = compute_roc_vertices(y_true, first.round(decimals))
    assert len(rates) <= 402 and (rates[0], rates[-1]) == (0, 1)
    expected = roc_auc_score(y_true, first.round(decimals))
    assert np.trapezoid(sensitivities, rates) == pytest.approx(expected, abs=1e-3)
