"""Count the rejections and clinical-photograph notes of a model, by directory and reason.

python benchmarks/ood_rejection.py RUN DIRECTORY...

Pass lesion images that the model has not seen, and packages from `tools/collect_non_skin_images.py` that the
detector was not fitted to.
"""

import sys
from collections import Counter
from pathlib import Path

from lesionlab.images.discovery import find_images
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata
from lesionlab.model.prediction_rows import UNFAMILIAR


def main(run, *directories):
    model = Ensemble(run, views=1)
    for directory in directories:
        paths = find_images(directory)
        batches = model.predict_batches(paths, Metadata.create_unknown(len(paths)))
        counts = Counter(status for batch in batches for status in batch.statuses)
        rejected_count = sum(count for status, count in counts.items() if status.name == UNFAMILIAR)
        print(f"{directory.name}: {rejected_count} of {len(paths)} rejected")
        for status, count in counts.most_common():
            print(f"{count:8} {status.name} {status.reason}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
