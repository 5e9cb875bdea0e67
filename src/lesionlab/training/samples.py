"""Rows of a decoded data set, in the form that training reads."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionlab.images.store import ImageArray
from lesionlab.model.metadata import Metadata
from lesionlab.runtime.parallel import map_in_threads

PREFIX_SAMPLES_PER_CLASS = 5


@dataclass(frozen=True)
class Samples:
    """`rows` index the arrays in `images`; the other arrays have one value for each of `rows`."""

    images: Mapping[int, ImageArray]
    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    metadata: Metadata
    teacher_logits: np.ndarray | None = None
    """A teacher's logits under a uniform class prior."""
    sources: np.ndarray | None = None
    """The index of each sample's source, if there are several."""
    partial_label_sets: np.ndarray | None = None
    """(partial labels, classes) masks of candidates. Partial labels are numbered after the classes."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def prior(self) -> np.ndarray:
        """The fraction of the samples in each class, among those whose label is not partial."""
        counts = np.bincount(self.labels)
        counts = counts if self.partial_label_sets is None else counts[: self.partial_label_sets.shape[1]]
        return counts / counts.sum()

    def get_label_sets(self) -> np.ndarray:
        """Return the (labels, classes) mask of the classes that each label allows."""
        identity = np.eye(len(self.prior), dtype=bool)
        return identity if self.partial_label_sets is None else np.vstack([identity, self.partial_label_sets])

    def select_rows(self, indexes: np.ndarray | slice) -> Samples:
        """Return the samples at `indexes`."""
        return replace(
            self,
            rows=self.rows[indexes],
            labels=self.labels[indexes],
            groups=self.groups[indexes],
            metadata=self.metadata.select_rows(indexes),
            teacher_logits=None if self.teacher_logits is None else self.teacher_logits[indexes],
            sources=None if self.sources is None else self.sources[indexes],
        )

    def shuffle_rows(self, seed: int) -> Samples:
        """Return a permutation by `seed` that starts with a few samples of every class, as prefixes need."""
        keys = np.random.default_rng(seed).random(len(self))
        for label in np.unique(self.labels):
            indexes = np.flatnonzero(self.labels == label)
            first = indexes[np.argsort(keys[indexes])[:PREFIX_SAMPLES_PER_CLASS]]
            keys[first] = np.arange(len(first)) - PREFIX_SAMPLES_PER_CLASS
        return self.select_rows(np.argsort(keys, kind="stable"))

    def select_balanced(self, count: int) -> Samples:
        """Return `count` samples, with equally many of each class as far as the rare classes allow."""
        ranks = pd.Series(self.labels).groupby(self.labels).cumcount()
        return self.select_rows(np.sort(np.argsort(ranks.to_numpy(), kind="stable")[:count]))

    def compute_digest(self, size: int) -> str:
        """Return the SHA-256 of the labels and of the images at `size`, in order."""
        digest = hashlib.sha256(self.labels.astype(np.int64).tobytes())
        for array in (self.teacher_logits, self.sources, self.partial_label_sets):
            digest.update(b"" if array is None else array.tobytes())

        def hash_images(rows: np.ndarray) -> bytes:
            return hashlib.sha256(self.images[size][rows].data).digest()

        for chunk_digest in map_in_threads(hash_images, np.array_split(self.rows, len(self) // 32 + 1)):
            digest.update(chunk_digest)
        return digest.hexdigest()
