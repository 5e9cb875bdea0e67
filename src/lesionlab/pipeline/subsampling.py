"""Subsampling a data set that is too large to read within `--minutes`."""

from typing import Any

import numpy as np

from lesionlab.datasets.dataset import Dataset
from lesionlab.datasets.sampling import MIN_IMAGES_PER_CLASS, subsample_dataset
from lesionlab.images.scan import scan_images
from lesionlab.pipeline.planning import RunPlan
from lesionlab.runtime.progress import log, suppress_info_logs
from lesionlab.training.time_limit import measure_cpu_contention

PROBE_IMAGE_COUNT = 64
DEDUP_SECONDS, SCORING_SECONDS = 0.0005, 0.005
"""Per image: for the duplicate search, and for scoring with a small network, on idle cores."""
FIXED_SECONDS = 12
"""For the imports, the plan and the report, on idle cores."""
MAX_OVERHEAD_FRACTION = 0.75
"""The data is subsampled if reading and scoring all of it would take more of the time limit."""
READ_TIME_FRACTION, TEST_TIME_FRACTIONS = 0.2, (0.12, 0.5)
MIN_TEST_IMAGES, RAREST_CLASS_TEST_IMAGES = 500, 30


def subsample_to_time_limit(
    dataset: Dataset, plan: RunPlan, interrupted: dict[str, Any]
) -> tuple[Dataset, list[float] | None]:
    """Return `dataset`, or the sample that the time limit of `plan` allows, and the timings behind it.

    The timings are the decode time per image and the CPU contention. `interrupted` has the image count and
    the timings of an interrupted run, as `images` and `decoding`, so that it draws the same sample.
    """
    count, limit, split = len(dataset.table), plan.config.limit, plan.config.split
    if not limit.minutes or count <= 2 * MIN_IMAGES_PER_CLASS + MIN_TEST_IMAGES:
        return dataset, None
    timings = interrupted.get("decoding")
    if interrupted.get("images") != count or not isinstance(timings, list):
        # Powers of two, so that runs on one machine draw the same sample.
        measured = [_measure_decode_seconds(dataset, plan), measure_cpu_contention()]
        timings = np.exp2(np.round(np.log2(measured))).tolist()
    decode_seconds, contention = timings
    dedup_seconds, scoring_seconds = contention * DEDUP_SECONDS, contention * SCORING_SECONDS
    _, validation, test = split.fractions
    image_seconds = decode_seconds * (1 + test) + dedup_seconds + (validation + test) * scoring_seconds
    if count * image_seconds + (contention - 1) * FIXED_SECONDS <= MAX_OVERHEAD_FRACTION * limit.seconds:
        return dataset, timings
    # The rarer a class, the more of the time its test images may take.
    test_image_seconds = 2 * decode_seconds + dedup_seconds + scoring_seconds
    min_count, max_count = (fraction * limit.seconds / test_image_seconds for fraction in TEST_TIME_FRACTIONS)
    target_count = RAREST_CLASS_TEST_IMAGES * count / dataset.table["label"].value_counts().min()
    test_count = max(min(target_count, max_count), min_count, MIN_TEST_IMAGES)
    fit_count = (
        READ_TIME_FRACTION * limit.seconds / (decode_seconds + dedup_seconds + validation * scoring_seconds)
    )
    sample = subsample_dataset(
        dataset, split.fractions, int(test_count), max(int(fit_count), 1), split.seed, split.same_collection
    )
    for note in sample.notes[len(dataset.notes) :]:
        log.info("%s", note)
    return sample, timings


def _measure_decode_seconds(dataset: Dataset, plan: RunPlan) -> float:
    """Return the positive time per image, on all cores."""
    paths = list(dataset.table["path"].iloc[:: max(len(dataset.table) // PROBE_IMAGE_COUNT, 1)])
    with suppress_info_logs():
        seconds = scan_images(paths, plan.image_sizes).decode_seconds
    return seconds / len(paths) + 1e-5
