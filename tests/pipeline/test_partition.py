from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lesionlab.datasets.dataset import COLUMNS, Dataset
from lesionlab.errors import InputError
from lesionlab.pipeline.cohort import Cohort
from lesionlab.pipeline.overlap import TrainingOverlap
from lesionlab.pipeline.partition import create_partition

ROW_COUNT = 120
FRACTIONS = (0.8, 0.1, 0.1)
ROWS = np.arange(ROW_COUNT)


def create_cohort(readable, source_count=2):
    """Return a cohort with two images per group and `source_count` sources of equal size."""
    table = pd.DataFrame("", ROWS, COLUMNS).assign(
        image=ROWS.astype(str),
        label=np.where(ROWS // 2 % 2, "mel", "nv"),
        source=np.repeat(["north", "south", "east"][:source_count], ROW_COUNT // source_count),
    )
    scan = SimpleNamespace(readable=readable, reasons=np.where(readable, "", "truncated").astype(object))
    return Cohort("clinics", Dataset(table, table[[]]), scan, (ROWS // 2).astype(str).astype(object))


@pytest.mark.parametrize("leaves_source_out", [False, True])
def test_unreadable_image_is_reported_in_the_fold_of_its_group(leaves_source_out):
    cohort = create_cohort((ROWS % 6 != 0) & (ROWS != 1))
    partition = create_partition(cohort, FRACTIONS, 0, fold_count=3, leaves_source_out=leaves_source_out)
    fold_rows = partition.list_test_rows()
    assert sorted(np.concatenate(fold_rows)) == list(ROWS) and not len(fold_rows[-1])
    assert sum(len(set(cohort.groups[rows])) for rows in fold_rows) == ROW_COUNT // 2


def test_single_split_reports_every_unreadable_image():
    partition = create_partition(create_cohort(ROWS % 6 != 0), FRACTIONS, 0)
    (rows,) = partition.list_test_rows()
    assert set(rows) == {*partition.get_rows("test"), *ROWS[::6]}


@pytest.mark.parametrize(("source_count", "seen_count"), [(2, 60), (3, 40), (2, 2)])
def test_leaving_a_source_out_rejects_a_parent_model_that_saw_one(source_count, seen_count):
    cohort, is_seen = create_cohort(ROWS >= 0, source_count), seen_count > ROWS
    overlap = TrainingOverlap(is_seen, is_seen, [])
    with pytest.raises(InputError, match=f"--from has seen {seen_count} images of 'north'"):
        create_partition(cohort, FRACTIONS, 0, None, overlap, source_count, leaves_source_out=True)


def test_leaving_a_source_out_needs_two_readable_sources():
    with pytest.raises(InputError, match="only 'north' has"):
        create_partition(create_cohort(ROWS < 60), FRACTIONS, 0, fold_count=2, leaves_source_out=True)


def test_partition_uses_the_resolved_candidates_of_a_partial_label():
    cohort, label = create_cohort(ROWS >= 0), "malignant, no diagnosis"
    labels = np.array(["nv", "keratinocyte", label])[ROWS // 2 % 3]
    dataset = replace(
        cohort.dataset,
        table=cohort.dataset.table.assign(label=labels),
        partial_labels={label: ["keratinocyte", "mel"]},
    )
    partition = create_partition(replace(cohort, dataset=dataset), FRACTIONS, 0)
    assert (partition.classes, partition.partial_labels) == (
        ["keratinocyte", "nv"],
        {label: ["keratinocyte"]},
    )
