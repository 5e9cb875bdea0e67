"""The inputs of one fit: its data, and everything else."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from lesionlab.training.feature_cache import FeatureCache
from lesionlab.training.hardware import ComputeResources
from lesionlab.training.parent import ParentModel
from lesionlab.training.samples import Samples
from lesionlab.training.teachers import TeacherEnsemble
from lesionlab.training.time_limit import TrainingLimit


@dataclass(frozen=True)
class FitData:
    """The samples of one fit, each shuffled."""

    train: Samples
    """The training samples that have a class."""
    network_train: Samples
    """What networks train on: `train`, and the samples with partial labels."""
    validation: Samples
    auxiliary: tuple[Samples, Samples] | None = None
    """Training and validation samples of `--auxiliary`."""
    test_count: int = 0
    """The number of images to be scored afterwards, for which the fit reserves time."""
    teachers: TeacherEnsemble | None = None

    @property
    def class_count(self) -> int:
        """The number of classes in `train`."""
        return len(self.train.prior)


@dataclass(frozen=True)
class FitContext:
    """The settings of one fit that are neither data nor recipe."""

    resources: ComputeResources
    limit: TrainingLimit
    """That of the whole run. It sets the epochs and enters cache keys; a fit's own time is a parameter."""
    seed: int
    checkpoint_directory: Path
    """Holds finished members and checkpoints, from which an interrupted run resumes."""
    parent_model: ParentModel | None
    feature_caches: defaultdict[tuple[str, int], FeatureCache]
    """Those of the frozen members, by name and view count."""
