"""cleanlab on embeddings, for `benchmarks/label_issues.py`: python with_cleanlab.py INPUT.npz OUTPUT.npz

cleanlab needs out-of-fold probabilities. They come from a logistic regression on the unit-length embeddings,
with folds by group and the penalty of the lowest log loss.
"""

import sys

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import normalize

ALPHAS = (1.0, 0.3, 0.1, 0.03)


def main(input_path, output_path):
    arrays = np.load(input_path)
    features, groups = normalize(arrays["embeddings"]), arrays["groups"]
    alphas, scores, flags = ALPHAS, [], []
    for labels in arrays["label_sets"]:
        candidates = {
            alpha: cross_val_predict(
                LogisticRegression(alpha=alpha, max_iter=500),
                features,
                labels,
                groups=groups,
                cv=GroupKFold(5),
                method="predict_proba",
            )
            for alpha in alphas
        }
        # The first label set chooses the penalty for all.
        alphas = [min(alphas, key=lambda alpha: log_loss(labels, candidates[alpha]))]
        probabilities = candidates[alphas[0]]
        scores.append(1 - get_label_quality_scores(labels, probabilities))
        flags.append(find_label_issues(labels, probabilities, n_jobs=1))
    np.savez(output_path, scores=scores, flags=flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
