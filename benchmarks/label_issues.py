"""Flip 5% of the labels at random, and count the flips in the top 10% of `audit --label-issues`.

python benchmarks/label_issues.py DATA --cache DIR [--model M] [--max-images N] [--cleanlab PYTHON]

The default model is an ImageNet network, which has seen no label. With another, the groups that it has seen
are excluded. PYTHON is the interpreter of an environment with cleanlab, which gets the same features.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from embedded_data import IMAGENET_MODEL, create_parser, load_embedded_data

from lesionlab.auditing.label_issues import rank_labels

FLIPPED_FRACTION, TOP_FRACTION, SEED_COUNT = 0.05, 0.1, 5


def flip_labels(y_true, seed):
    """Return `y_true` with `FLIPPED_FRACTION` of its values replaced by a uniformly chosen other class."""
    generator, class_count = np.random.default_rng(seed), y_true.max() + 1
    rows = generator.choice(len(y_true), round(FLIPPED_FRACTION * len(y_true)), replace=False)
    noisy = y_true.copy()
    noisy[rows] = (noisy[rows] + generator.integers(1, class_count, len(rows))) % class_count
    return noisy


def run_cleanlab(python, embeddings, label_sets, groups):
    """Return the arrays that `peers/with_cleanlab.py` writes."""
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory) / "input.npz", Path(directory) / "output.npz"
        np.savez(paths[0], embeddings=embeddings, label_sets=label_sets, groups=groups)
        subprocess.run([python, Path(__file__).parent / "peers/with_cleanlab.py", *paths], check=True)
        with np.load(paths[1]) as arrays:
            return arrays["scores"], arrays["flags"]


def summarize_detection(scores, flags, is_flipped):
    top_rows = np.argsort(-scores)[: round(TOP_FRACTION * len(scores))]
    return {
        "flips in top 10%": is_flipped[top_rows].sum() / is_flipped.sum(),
        "marked images": flags.sum(),
        "marked: precision": is_flipped[flags].mean(),
        "marked: recall": flags[is_flipped].mean(),
    }


def main():
    parser = create_parser(__doc__, IMAGENET_MODEL)
    parser.add_argument("--cleanlab", type=Path, metavar="PYTHON")
    arguments = parser.parse_args()
    for data in arguments.data:
        ((table, embeddings, _),) = load_embedded_data(data, [arguments.model], arguments)
        y_true, classes = pd.factorize(table["label"], sort=True)
        label_sets = np.array([flip_labels(y_true, seed) for seed in range(SEED_COUNT)])
        rankings = [
            rank_labels(table.assign(label=classes[noisy]), embeddings).sort_index() for noisy in label_sets
        ]
        results = {
            "lesionlab": [
                [ranking[name].to_numpy() for ranking in rankings] for name in ("score", "probable_issue")
            ]
        }
        if arguments.cleanlab:
            results["cleanlab"] = run_cleanlab(
                arguments.cleanlab, embeddings, label_sets, pd.factorize(table["group"])[0]
            )
        rows = [
            {"tool": tool, **summarize_detection(scores, flags, noisy != y_true)}
            for tool, (score_sets, flag_sets) in results.items()
            for scores, flags, noisy in zip(score_sets, flag_sets, label_sets, strict=True)
        ]
        print(f"{data.name}: {len(table):,} images, {arguments.model}, {SEED_COUNT} seeds")
        print(pd.DataFrame(rows).groupby("tool").agg(["mean", "std"]).round(3).to_string())
        clean_count = rank_labels(table, embeddings)["probable_issue"].sum()
        print(f"Marked by lesionlab with no label flipped: {clean_count}")


if __name__ == "__main__":
    main()
