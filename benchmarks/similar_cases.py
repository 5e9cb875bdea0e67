"""How often the nearest case of another group has the right diagnosis, for a model and for ImageNet features.

python benchmarks/similar_cases.py DATA... --cache DIR [--model M] [--max-images N]

Each image is a query against the rest of its data set. Nothing is fitted. "Chance" is a random case of
another group, and "balanced" is the mean over the classes.
"""

import numpy as np
import pandas as pd
from embedded_data import IMAGENET_MODEL, create_parser, load_embedded_data

from lesionlab.dedup.neighbours import find_nearest
from lesionlab.inference.embeddings import normalize_rows


def main():
    arguments = create_parser(__doc__).parse_args()
    rows = []
    for data in arguments.data:
        (table, embeddings, _), (full_table, baseline, _) = load_embedded_data(
            data, [arguments.model, IMAGENET_MODEL], arguments
        )
        baseline = baseline[full_table["image"].isin(table["image"])]
        labels, groups = (pd.factorize(table[name])[0] for name in ("label", "group"))
        is_other_group = groups[:, None] != groups
        is_correct = {
            "chance": ((labels[:, None] == labels) & is_other_group).sum(axis=1) / is_other_group.sum(axis=1),
            IMAGENET_MODEL: labels[find_nearest(normalize_rows(baseline), groups)] == labels,
            arguments.model: labels[find_nearest(normalize_rows(embeddings), groups)] == labels,
        }
        rows += [
            {
                "data": data.name,
                "images": len(table),
                "classes": labels.max() + 1,
                "features": name,
                "correct": values.mean(),
                "balanced": np.mean(np.bincount(labels, values) / np.bincount(labels)),
            }
            for name, values in is_correct.items()
        ]
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
