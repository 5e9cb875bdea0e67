"""A cohort for large tables of predictions, where decoding every image would dominate the running time."""

from dataclasses import replace

import numpy as np

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.groups import assign_collections, assign_groups
from lesionlab.datasets.sampling import find_identical_files
from lesionlab.images.scan import Scan, scan_images
from lesionlab.pipeline.cohort import Cohort

MAX_DECODED_IMAGES = 5000
UNDECODED_WARNING = (
    f"With over {MAX_DECODED_IMAGES:,} images and no model, only ids and identical files form the groups of "
    "the intervals and tests. To include near-duplicates, run `lesionlab audit` and evaluate its dataset.csv."
)


def build_undecoded_cohort(
    dataset: Dataset, name: str, lacks_prediction: np.ndarray, same_collection: bool | None
) -> Cohort:
    """Group the rows of `dataset`, called `name`, by identifiers and byte-identical files.

    Only the images in the mask `lacks_prediction` are decoded, to distinguish an unreadable file from a
    rejected one. The others count as readable. The scan has no pixels or measurements, so it cannot be
    searched for duplicates. `same_collection` is that of `build_cohort`.
    """
    paths, reasons = dataset.table["path"], np.full(len(dataset.table), "", object)
    if lacks_prediction.any():
        reasons[lacks_prediction] = scan_images(list(paths[lacks_prediction])).reasons
    empty = np.empty((len(paths), 0))
    scan = Scan(list(paths), reasons, {}, empty, empty, empty, empty, empty, empty)
    pairs = find_identical_files(paths)
    dataset = replace(dataset, table=assign_collections(dataset.table, pairs, same_collection))
    return Cohort(name, dataset, scan, assign_groups(dataset.table, pairs, same_collection))
