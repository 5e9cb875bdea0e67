"""The in-memory data set that every command uses, whatever the input format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

SPLITS = ("train", "validation", "test")

COLUMNS = (
    "image",
    "path",
    "label",
    "patient",
    "lesion",
    "link",
    "case",
    "other_ids",
    "age",
    "sex",
    "site",
    "part",
    "image_type",
    "source",
    "collection",
)


@dataclass(frozen=True)
class Dataset:
    """Labels, ids and metadata, with one row per existing image file.

    `table` has a RangeIndex and `COLUMNS`. `age` is a float, NaN when missing; all other columns are
    text, `""` when missing:

    - `image`: the id in the user's table, else the path relative to the data directory. Unique.
    - `patient`, `lesion`, `case`: the first id column of each kind. A case is any other unit that must
      stay in one split, such as a visit or a value of `--group-column`.
    - `other_ids`: the row's further ids, as `format_other_ids` writes them.
    - `link`: rows with equal values are in one group. It covers `case`, `other_ids` and relations that
      are not ids, such as a published duplicates list.
    - `sex`: `male` or `female`.
    - `site`: the vocabulary's name, else the original text in lower case.
    - `part`: one of `SPLITS` if the input predefines the splits.
    - `source`: the name of the row's data set, if several were concatenated.
    - `collection`: the namespace of the row's lesion id; its `source` if missing.

    `columns` has the same index and contains the user's columns as text, under their original names.
    """

    table: pd.DataFrame
    columns: pd.DataFrame
    malignant: tuple[str, ...] | None = None
    """The malignant classes; None if they are unknown."""
    label_mapping: Mapping[str, str] = field(default_factory=dict)
    """Maps each original label that `--merge` or `--task` replaced to its class."""
    notes: tuple[str, ...] = ()
    """Sentences that describe how the data was read."""
    excluded: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"image": [], "reason": []}))
    """The input rows and images that are not in `table`, each with a reason."""
    table_paths: tuple[Path, ...] = ()
    """The table files that were read."""
    population_counts: Mapping[str, int] = field(default_factory=dict)
    """If `table` is a subsample, the image count per class before sampling, without the test split."""
    partial_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The candidate classes of each partial label, such as "benign, no diagnosis"."""

    @property
    def classes(self) -> list[str]:
        """The distinct non-empty labels, sorted."""
        return sorted(set(self.table["label"]) - {""})

    @property
    def ambiguous_labels(self) -> list[str]:
        """The partial labels of unknown malignancy: `malignant` has some of their candidates, but not all."""
        malignant = self.malignant or ()
        return [
            label
            for label, candidates in self.partial_labels.items()
            if len({name in malignant for name in candidates}) > 1
        ]

    @property
    def predefined_splits(self) -> np.ndarray:
        """The split that the data assigns to each row, or ""."""
        return self.table["part"].to_numpy(object)

    def exclude_rows(self, mask: np.ndarray, reason: str) -> Self:
        """Return a data set with the rows of the boolean `mask` moved to `excluded` under `reason`.

        A note records their count.
        """
        if not mask.any():
            return self
        excluded = pd.DataFrame({"image": self.table["image"][mask], "reason": reason})
        return replace(
            self,
            table=self.table[~mask].reset_index(drop=True),
            columns=self.columns[~mask].reset_index(drop=True),
            notes=(*self.notes, f"Excluded {len(excluded):,}: {reason}."),
            excluded=pd.concat([self.excluded, excluded], ignore_index=True),
        )

    def exclude_ambiguous_rows(self) -> Self:
        """Return a data set without the rows of `ambiguous_labels`."""
        mask = self.table["label"].isin(self.ambiguous_labels).to_numpy()
        return self.exclude_rows(mask, "no diagnosis, so it is unknown whether --positive includes it")
