"""Simulate the sensitivity and specificity that the decision threshold reaches with few malignant cases.

python benchmarks/threshold_simulation.py

Log odds are normal with an AUC of 0.90. Each source has the same distribution, and 100 benign cases are
added. The scores with and without metadata have a correlation of 0.96.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

from lesionlab.model.label_space import BINARY_LABEL_SPACE
from lesionlab.model.validation_scores import compute_operating_threshold, summarize_risks

SENSITIVITY, SEPARATION, NEGATIVE_COUNT, REPEAT_COUNT = 0.95, 1.81, 100, 2000
DESIGNS = ((1, 5), (1, 10), (1, 20), (1, 60), (5, 20))
"""The number of sources, and of malignant cases in each."""


def simulate_threshold(rng, source_count, positive_count):
    sources = np.r_[np.arange(source_count).repeat(positive_count), np.full(NEGATIVE_COUNT, -1)]
    is_positive = sources >= 0
    shared = SEPARATION * is_positive + np.sqrt(0.96) * rng.normal(size=len(sources))
    risks = expit(shared + np.sqrt(0.04) * rng.normal(size=(2, len(sources))))
    variants = [np.column_stack([1 - values, values]) for values in risks]
    summary = summarize_risks(variants, BINARY_LABEL_SPACE, is_positive, is_positive, sources)
    return logit(compute_operating_threshold(summary, SENSITIVITY))


def main():
    rng, rows = np.random.default_rng(0), {}
    for source_count, positive_count in DESIGNS:
        thresholds = np.array(
            [simulate_threshold(rng, source_count, positive_count) for _ in range(REPEAT_COUNT)]
        )
        sensitivities, specificities = ndtr(SEPARATION - thresholds), ndtr(thresholds)
        rows[f"{source_count} x {positive_count}"] = {
            "mean sensitivity": sensitivities.mean(),
            "5th percentile": np.quantile(sensitivities, 0.05),
            "mean specificity": specificities.mean(),
            "specificity under 0.05": np.mean(specificities < 0.05),
        }
    print(pd.DataFrame(rows).round(3).to_string())
    print(f"Specificity at the exact threshold: {ndtr(SEPARATION - ndtri(SENSITIVITY)):.3f}")


if __name__ == "__main__":
    main()
