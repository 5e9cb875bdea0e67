"""Train the default method on two subsets of HAM10000: 200 images, and 2% melanoma prevalence.

python benchmarks/small_and_imbalanced.py DATA OUT MINUTES
"""

import sys
from pathlib import Path

import pandas as pd

import lesionlab
from lesionlab.datasets.readers.reader import read_dataset


def main(data, out, minutes):
    table = read_dataset(Path(data) / "ham10000").table[["path", "label", "lesion", "age", "sex", "site"]]
    table = table.sample(frac=1, random_state=0)
    nevi, melanomas = (table[table["label"] == label] for label in ("nv", "mel"))
    cases = {"200 images": table.head(200), "2% melanoma": pd.concat([nevi.head(4900), melanomas.head(100)])}
    for name, subset in cases.items():
        run = lesionlab.train(subset, out=Path(out) / name, minutes=float(minutes))
        screening = run.metrics["flag"]["per_image"]
        print(name, run.summary(), {key: screening[key] for key in ("sensitivity", "specificity")}, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
