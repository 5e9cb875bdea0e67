"""The features of a frozen member, computed once per image for all folds and repeats of a command."""

import time

import numpy as np

from lesionlab.images.store import ImageArray, hash_rows
from lesionlab.model.member import Member, MemberOutputs


class FeatureCache:
    """Keeps one network's features in memory, by image content."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[np.ndarray, float]] = {}

    def compute_outputs(
        self, member: Member, images: ImageArray, rows: np.ndarray
    ) -> tuple[MemberOutputs, float]:
        """Return the features of `rows` of `images`, and the seconds that the cached ones once took.

        The outputs have no logits: a frozen network's output layer is untrained.
        """
        digests = hash_rows(images, rows)
        saved_seconds = sum(self._entries[digest][1] for digest in digests if digest in self._entries)
        if missing := [index for index, digest in enumerate(digests) if digest not in self._entries]:
            start_time = time.monotonic()
            computed = member.compute_row_outputs(images, rows[missing]).features
            seconds_per_image = (time.monotonic() - start_time) / len(missing)
            for index, vector in zip(missing, computed, strict=True):
                self._entries[digests[index]] = vector, seconds_per_image
        features = np.stack([self._entries[digest][0] for digest in digests])
        return MemberOutputs(features, features[:, :0]), saved_seconds
