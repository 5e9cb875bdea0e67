"""The validated settings of a training run."""

from pathlib import Path

from pydantic import ConfigDict, SkipValidation

from lesionlab.datasets.splits import parse_split_fractions
from lesionlab.errors import InputError
from lesionlab.model.manifest import DEFAULT_SENSITIVITY, Record, check_prevalence
from lesionlab.options import MethodOptions, RunOptions, split_names, validate_options, validate_range
from lesionlab.runtime.cluster import Cluster
from lesionlab.training.device_profile import DeviceProfile, StoredTimings
from lesionlab.training.hardware import ComputeResources, choose_device
from lesionlab.training.time_limit import TrainingLimit

DEFAULT_SPLIT = "80/10/10"


class MethodConfig(Record):
    """The method and its options."""

    name: str
    label: str
    """Its name in reports, which includes ablations."""
    options: SkipValidation[MethodOptions]


class SplitConfig(Record):
    """How the data is split."""

    fractions: tuple[float, ...]
    """For training, validation and test."""
    fold_count: int
    """1 for a single split."""
    seed: int
    same_collection: bool | None


class DecisionConfig(Record):
    """How probabilities become decisions."""

    costs_path: Path | None
    target_sensitivity: float
    prevalence: float | None


class ReportConfig(Record):
    """What the report contains."""

    subgroup_columns: list[str]
    include_images: bool


class RunConfig(Record):
    """All settings of one method's run."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    method: MethodConfig
    split: SplitConfig
    limit: TrainingLimit
    decision: DecisionConfig
    report: ReportConfig
    resources: ComputeResources
    input_columns: list[str]
    """The names in `--inputs`."""
    profile: DeviceProfile

    @property
    def stored_timings(self) -> StoredTimings | None:
        """What to store for a resumed run; None under `--epochs`."""
        return self.profile.timings if self.limit.minutes else None


def parse_run_config(
    method: str,
    method_options: MethodOptions,
    run_options: RunOptions,
    *,
    label: str = "",
    fold_count: int = 1,
    stored_timings: StoredTimings | None = None,
    cluster: Cluster | None = None,
) -> RunConfig:
    """Validate a user's options, and choose the device.

    Args:
        method: The value of `--method`.
        method_options: The options of that method.
        run_options: The options that apply to every method.
        label: The method's name in reports; by default its name and ablations.
        fold_count: The number of cross-validation folds; 1 for a single split.
        stored_timings: The timings that an interrupted run planned with, which replace new measurements.
        cluster: The Ray cluster to train on.

    Raises:
        InputError: An option has an invalid type or value.
    """
    method_options = validate_options(method_options, MethodOptions)
    options: RunOptions = validate_options(run_options, RunOptions)
    limit = TrainingLimit.parse_options(options.get("minutes"), options.get("epochs"))
    validate_range("seed", options.get("seed"), ge=0, le=2**31 - 1)
    ablations = split_names(method_options.get("without"))
    label = label or method + (f" without {', '.join(ablations)}" if ablations else "")
    resources = _choose_resources(options, cluster)
    return RunConfig(
        method=MethodConfig(name=method, label=label, options=method_options),
        split=SplitConfig(
            fractions=parse_split_fractions(options.get("split") or DEFAULT_SPLIT),
            fold_count=fold_count,
            seed=options.get("seed") or 0,
            same_collection=options.get("same_collection"),
        ),
        limit=limit,
        decision=_parse_decision_config(options),
        input_columns=split_names(options.get("inputs")),
        report=ReportConfig(
            subgroup_columns=split_names(options.get("by")), include_images=options.get("images", True)
        ),
        resources=resources,
        profile=DeviceProfile(resources.device, stored_timings, is_remote=cluster is not None),
    )


def _parse_decision_config(options: RunOptions) -> DecisionConfig:
    costs, sensitivity, prevalence = (
        options.get("costs"),
        options.get("sensitivity"),
        options.get("prevalence"),
    )
    if costs and not Path(costs).is_file():
        raise InputError(
            f"--costs {costs} is not a file. Pass a table with a row and a column for each class."
        )
    validate_range("sensitivity", sensitivity, gt=0, lt=1, hint="For 95%, pass 0.95.")
    if prevalence is not None:
        check_prevalence(prevalence)
    return DecisionConfig(
        costs_path=Path(costs) if costs else None,
        target_sensitivity=sensitivity or DEFAULT_SENSITIVITY,
        prevalence=prevalence,
    )


def _choose_resources(options: RunOptions, cluster: Cluster | None) -> ComputeResources:
    device = choose_device(options.get("device"), cluster.gpu_count if cluster else None)
    return ComputeResources(
        device=device,
        cluster=cluster,
        use_cache=options.get("cache", True),
        caches_images=options.get("cache", False),
    )
