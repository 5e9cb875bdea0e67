"""Compare labelling uncertain, diverse images with labelling random ones, on data unseen by the model.

python benchmarks/selection.py DATA... --cache DIR [--model M] [--max-images N] [--where COLUMN=VALUE]

Each repeat halves the groups into a pool and a test set, reveals the labels of N pool images (one per group),
and fits a logistic regression to their embeddings. This fits to DATA, so pass no external validation set.
`margin` is half the 95% interval of the mean difference over splits of this DATA, not over other data.
"""

import numpy as np
import pandas as pd
from embedded_data import create_parser, load_embedded_data
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit

from lesionlab.auditing.label_issues import reduce_embeddings
from lesionlab.inference.embeddings import normalize_rows

COUNTS, REPEAT_COUNT, RANDOM_DRAW_COUNT = (25, 50, 100, 200), 20, 3
MAX_COMPONENTS, MIN_WEIGHT = 64, 1e-6
T_QUANTILE = stats.t.ppf(0.975, REPEAT_COUNT - 1)


def select_images(
    embeddings: np.ndarray, probabilities: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """Cluster the images by k-means, weighted by predictive entropy, and choose one near each centre.

    Args:
        embeddings: One row per image.
        probabilities: The model's (n_images, n_classes) probabilities.
        groups: Each image's group. No two chosen images share one.
        count: The number of images to choose.

    Returns:
        At most `count` row indices, starting with the cluster of the largest total weight.
    """
    group_codes = np.unique(groups, return_inverse=True)[1]
    # A patient with many images counts once.
    weights = (stats.entropy(probabilities, axis=1) + MIN_WEIGHT) / np.bincount(group_codes)[group_codes]
    points = normalize_rows(embeddings)
    if min(points.shape) > MAX_COMPONENTS:
        points = PCA(MAX_COMPONENTS, random_state=0).fit_transform(points)
    cluster_count = min(count, group_codes.max() + 1)
    clustering = KMeans(cluster_count, n_init=1, random_state=0).fit(points, sample_weight=weights)
    cluster_weights = np.bincount(clustering.labels_, weights, cluster_count)
    # The squared distance to a centre, without the centre's own norm, is `offsets - 2 * points @ centre`.
    offsets, rows = np.vecdot(points, points), []
    for centre in clustering.cluster_centers_[np.argsort(-cluster_weights, kind="stable")]:
        rows.append(np.argmin(offsets - 2 * (points @ centre)))
        offsets[group_codes == group_codes[rows[-1]]] = np.inf
    return np.array(rows)


def select_randomly(groups, count, generator):
    """Return one random row of each of `count` random `groups`."""
    order = generator.permutation(len(groups))
    return generator.permutation(order[np.unique(groups[order], return_index=True)[1]])[:count]


def evaluate_probe(table, features, train_rows, test_rows):
    """Return the test metrics of a classifier that is fitted to `train_rows`."""
    labels, is_malignant = table["label"].to_numpy(str), table["malignant"].to_numpy()
    y_pred, risks = np.full(len(test_rows), labels[train_rows[0]]), np.zeros(len(test_rows))
    if len(set(labels[train_rows])) > 1:
        probe = LogisticRegression(alpha=0.3, class_weight="balanced", tol=1e-3)
        probabilities = probe.fit(features[train_rows], labels[train_rows]).predict_proba(features[test_rows])
        y_pred = probe.classes_[probabilities.argmax(axis=1)]
        risks = probabilities[:, np.isin(probe.classes_, labels[is_malignant])].sum(axis=1)
    y_true = labels[test_rows]
    return {
        "balanced accuracy": recall_score(y_true, y_pred, labels=np.unique(y_true), average="macro"),
        "malignancy AUC": roc_auc_score(is_malignant[test_rows], risks),
    }


def simulate_selection(table, embeddings, probabilities):
    """Return the metrics of both strategies, by count and repeat."""
    features, groups = reduce_embeddings(embeddings), pd.factorize(table["group"])[0]
    splitter, generator = (
        GroupShuffleSplit(REPEAT_COUNT, test_size=0.5, random_state=0),
        np.random.default_rng(0),
    )
    results = []
    for repeat, (pool, test_rows) in enumerate(splitter.split(features, groups=groups)):
        for count in (count for count in COUNTS if count < len(set(groups[pool]))):
            selections = [
                ("select", select_images(embeddings[pool], probabilities[pool], groups[pool], count))
            ]
            selections += [
                ("random", select_randomly(groups[pool], count, generator)) for _ in range(RANDOM_DRAW_COUNT)
            ]
            results += [
                {"metric": metric, "count": count, "repeat": repeat, "strategy": strategy, "value": value}
                for strategy, rows in selections
                for metric, value in evaluate_probe(table, features, pool[rows], test_rows).items()
            ]
    return pd.DataFrame(results).pivot_table("value", ["metric", "count", "repeat"], "strategy")


def main():
    arguments = create_parser(__doc__).parse_args()
    for data in arguments.data:
        ((table, embeddings, probabilities),) = load_embedded_data(data, [arguments.model], arguments)
        results = simulate_selection(table, embeddings, probabilities)
        difference = results["select"] - results["random"]
        grouped = results.assign(difference=difference, wins=difference > 0).groupby(["metric", "count"])
        standard_error = grouped["difference"].sem()
        curve = grouped.mean().assign(margin=T_QUANTILE * standard_error)
        print(f"{data.name}: {len(table):,} images, {arguments.model}, {REPEAT_COUNT} repeats")
        print(curve.round(3).to_string())
        by_repeat = difference.groupby(["metric", "repeat"]).mean().groupby("metric")
        overall = pd.DataFrame({"difference": by_repeat.mean(), "margin": T_QUANTILE * by_repeat.sem()})
        print(f"Mean over the counts\n{overall.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
