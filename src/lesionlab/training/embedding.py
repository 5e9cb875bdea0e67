"""The features of frozen networks, computed once per image for all folds of a run."""

import shutil
import tempfile
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from lesionlab.images.store import hash_rows
from lesionlab.model.manifest import Architecture
from lesionlab.model.member import CHUNK_SIZE, Member
from lesionlab.networks.network import Network
from lesionlab.runtime.parallel import get_cpu_count
from lesionlab.runtime.progress import report_progress
from lesionlab.training.parent import ParentModel, load_network
from lesionlab.training.plan import MemberPlan
from lesionlab.training.samples import PREFIX_SAMPLES_PER_CLASS, Samples

MIN_IMAGE_COUNT = 200
"""This many images are embedded even after the deadline."""

type OutputLayer = tuple[np.ndarray, np.ndarray]
"""The (features, classes) weights and the bias."""


class Embedder(ABC):
    """Runs frozen networks, and keeps their features in memory."""

    def __init__(self, members: Sequence[Architecture], directory: Path) -> None:
        """`directory` holds the ONNX and safetensors files of `members`."""
        self.members, self.directory = members, directory
        self.seconds_per_image = 0.0
        self._features_by_digest: dict[bytes, np.ndarray] = {}

    @property
    @abstractmethod
    def output_layers(self) -> list[OutputLayer]:
        """Each member's classifier, towards which a new head is shrunk."""

    def compute_features(self, samples: Samples, deadline: float, reserved_image_count: int) -> np.ndarray:
        """Return the concatenated features of the longest prefix of `samples` that `deadline` allows.

        The time to score `reserved_image_count` further images is left unused.
        """
        images, rows = samples.images[self.members[0].size], samples.rows
        digests = hash_rows(images, rows)
        missing = np.flatnonzero([digest not in self._features_by_digest for digest in digests])
        min_count = max(MIN_IMAGE_COUNT, PREFIX_SAMPLES_PER_CLASS * len(samples.prior))
        count, step = len(rows), 8 * CHUNK_SIZE * get_cpu_count()
        if len(missing):
            members = [Member(architecture, self.directory) for architecture in self.members]
            start_time = time.monotonic()
            with report_progress(f"Embedding {len(missing):,} images") as update_progress:
                for start in range(0, len(missing), step):
                    indexes = missing[start : start + step]
                    seconds = (len(indexes) + reserved_image_count) * self.seconds_per_image
                    if indexes[0] >= min_count and time.monotonic() + seconds > deadline:
                        count = int(indexes[0])
                        break
                    blocks = [
                        member.compute_row_outputs(samples.images[member.architecture.size], rows[indexes])
                        for member in members
                    ]
                    features = np.hstack([block.features for block in blocks])
                    self._features_by_digest |= zip(
                        [digests[index] for index in indexes], features, strict=True
                    )
                    self.seconds_per_image = (time.monotonic() - start_time) / (start + len(indexes))
                    update_progress((start + len(indexes)) / len(missing))
        return np.stack([self._features_by_digest[digest] for digest in digests[:count]])


class ParentEmbedder(Embedder):
    """The networks of a parent model."""

    def __init__(self, parent: ParentModel, members: Sequence[Architecture]) -> None:
        """`members` are those of `parent`, possibly with another number of views."""
        super().__init__(members, parent.directory)
        self.parent = parent

    @cached_property
    def output_layers(self) -> list[OutputLayer]:
        """Those of the parent, at its class prior."""
        prior, layers = torch.tensor(self.parent.manifest.prior), []
        for member in self.members:
            network = load_network(member, prior, self.parent.directory, torch.eye(len(prior)))
            width = network.output.in_features
            with torch.no_grad():
                logits = network.compute_balanced_logits(torch.eye(width + 1, width)).double()
            layers.append(((logits[:-1] - logits[-1]).numpy(), (logits[-1] + prior.log()).numpy()))
        return layers


class BackboneEmbedder(Embedder):
    """Pretrained backbones, which have no classifier for lesions."""

    def __init__(self, plans: Sequence[MemberPlan]) -> None:
        """Export the networks of `plans` into a directory that is deleted with this object.

        Raises:
            InputError: A network cannot be built.
        """
        super().__init__([plan.architecture for plan in plans], Path(tempfile.mkdtemp()))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        self._widths = []
        for plan in plans:
            network = Network(plan.architecture, torch.ones(2) / 2, plan.pretrained, plan.weights)
            network.export_onnx(self.directory / f"{plan.architecture.name}.onnx")
            network.save_weights(self.directory / f"{plan.architecture.name}.safetensors")
            self._widths.append(network.output.in_features)

    @property
    def output_layers(self) -> list[OutputLayer]:
        """Constant layers with one class, so that the head is a plain ridge regression."""
        return [(np.zeros((width, 1)), np.zeros(1)) for width in self._widths]
