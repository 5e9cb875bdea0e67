"""Options that several commands share. The command line builds its flags from these annotations."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_args

from lesionlab.errors import InputError

Names = str | Sequence[str]
"""One value, a comma-separated list, or a sequence."""


class ReadOptions(TypedDict, total=False):
    """How to read a data set, where that cannot be inferred."""

    labels: Annotated[Sequence[str | Path] | str | Path | None, "Label table; repeat it to merge several."]
    label_column: Annotated[str | None, "Column that contains the diagnosis."]
    image_column: Annotated[str | None, "Column that contains the image id or path; several as A,B."]
    age_column: Annotated[str | None, "Column that contains the patient's age."]
    sex_column: Annotated[str | None, "Column that contains the patient's sex."]
    site_column: Annotated[str | None, "Column that contains the body site."]
    group_column: Annotated[str | None, "Column whose equal values must stay in the same split."]
    group_pattern: Annotated[str | None, "Regular expression that extracts the patient id from image paths."]
    positive: Annotated[Names | None, "Malignant classes, as A,B."]
    task: Annotated[str | None, "'diagnosis' (default), or 'malignancy' for benign versus malignant."]
    where: Annotated[Names | None, "Keep rows with COLUMN=VALUE; may be repeated."]
    test_where: Annotated[Names | None, "Use the rows with COLUMN=VALUE as the test split."]
    merge: Annotated[Names | None, "Merge classes, as NEW=A,B; may be repeated."]


class MethodOptions(TypedDict, total=False):
    """Settings of a method. Each method accepts a subset."""

    backbone: Annotated[str | None, "Network to fine-tune: a timm name, OWNER/NAME or NAME@FILE."]
    prefer: Annotated[str | None, "'accuracy' (default), or 'speed' for fast inference."]
    plan: Annotated[str | Path | None, "A run's plan.json, optionally edited, for auto to follow."]
    from_: Annotated[
        str | os.PathLike[str] | None, "Initial weights: a run directory, starter, starter-fast or imagenet."
    ]
    distill: Annotated[bool | None, "Distil an ensemble, or the model of --from, into a fast network."]
    backbones: Annotated[Names | None, "The timm networks of attention-fusion or mahbod, as A,B."]
    size: Annotated[int | None, "Width and height of the backbone's input, in pixels."]
    views: Annotated[int | None, "Flips and rotations to average when predicting, 1 to 8."]
    pretrained: Annotated[bool, "Initialise backbones with their pretrained weights."]
    as_published: Annotated[bool | None, "Use the paper's model settings. The split remains leakage-free."]
    without: Annotated[Names | None, "Components of the method to disable, as A,B."]
    auxiliary: Annotated[str | Path | None, "Other labelled data for multiscale-svm's auxiliary networks."]
    cost_weights: Annotated[str | None, "attention-fusion's class weights: 'fixed' or 'adaptive'."]


class ReportOptions(TypedDict, total=False):
    """Which images an evaluation excludes, and how it is reported."""

    by: Annotated[Names | None, "Additional columns for subgroup results, as A,B."]
    prevalence: Annotated[float | None, "Adjust probabilities to this malignant fraction, such as 0.02."]
    images: Annotated[bool, "Write review.html, which holds patient data."]
    same_collection: Annotated[
        bool, "Whether equal ids name the same patient or lesion in the model's data, or in other DATA."
    ]


class EvaluateOptions(ReportOptions, ReadOptions, total=False):
    """The shared options that `evaluate` accepts."""


class RunOptions(ReportOptions, total=False):
    """Settings of a training run that apply to every method."""

    minutes: Annotated[float | None, "Time limit of the whole run, in minutes. 10 by default."]
    epochs: Annotated[int | None, "Epochs to train, instead of --minutes; exactly reproducible on a CPU."]
    seed: Annotated[int | None, "Random seed of the split and of training. 0 by default."]
    split: Annotated[str | None, "Train, validation and test percentages. 80/10/10 by default."]
    device: Annotated[str | None, "cpu, cuda, cuda:1 or mps. By default a GPU if one is available."]
    costs: Annotated[str | Path | None, "Misclassification cost table; predictions minimise expected cost."]
    sensitivity: Annotated[float | None, "Target sensitivity of the decision threshold. 0.95 by default."]
    inputs: Annotated[Names | None, "Further columns of the table to use as model inputs, as A,B."]
    cache: Annotated[
        bool, "--cache also keeps decoded images; --no-cache does not even keep trained networks."
    ]


class TrainOptions(RunOptions, MethodOptions, ReadOptions, total=False):
    """The shared options that `train` accepts."""


def partition_options(options: Mapping[str, Any], *schemas: type) -> list[Any]:
    """Distribute keyword arguments over option classes.

    Args:
        options: The keyword arguments. Those that are None are dropped.
        *schemas: `TypedDict` classes of this module.

    Returns:
        One dict per schema.

    Raises:
        InputError: An option belongs to no schema.
    """
    valid_names = [name for schema in schemas for name in schema.__annotations__]
    if unknown := sorted(set(options) - set(valid_names)):
        raise InputError(f"There is no option {unknown[0]}. The options are: {', '.join(valid_names)}.")
    return [
        {name: options[name] for name in schema.__annotations__ if options.get(name) is not None}
        for schema in schemas
    ]


def validate_options(options: Any, schema: type) -> Any:
    """Convert options to their declared types, such as a NumPy integer to `int`.

    Args:
        options: One of the dicts from `partition_options`.
        schema: Its `TypedDict` class.

    Returns:
        A new dict with the converted values.

    Raises:
        InputError: A value cannot be converted.
    """
    from pydantic import TypeAdapter, ValidationError

    values = dict(options)
    # From Python, these two also accept a DataFrame and a run, which their annotations omit.
    for name in values.keys() - {"auxiliary", "from_"}:
        value_type, help_text = get_args(schema.__annotations__[name])
        try:
            values[name] = TypeAdapter(value_type).validate_python(values[name])
        except ValidationError as error:
            actual = f"{type(values[name]).__name__} {reprlib.repr(values[name])}"
            raise InputError(f"{name} is invalid; got {actual}. Expected: {help_text}") from error
    return values


def validate_range(
    name: str,
    value: float | None,
    *,
    gt: float | None = None,
    ge: float | None = None,
    lt: float | None = None,
    le: float | None = None,
    hint: str = "",
) -> None:
    """Check that a numeric option is finite and within its bounds.

    Args:
        name: The option's Python name. The error message shows it as a flag.
        value: The value to check. None means that the option was not given, and passes.
        gt: Exclusive lower bound.
        ge: Inclusive lower bound.
        lt: Exclusive upper bound.
        le: Inclusive upper bound.
        hint: A sentence that states the fix, appended to the error message.

    Raises:
        InputError: `value` is out of range, NaN, infinite or not a number.
    """
    if value is None:
        return
    # Imported here so that `--help` does not load pydantic.
    from pydantic import Field, TypeAdapter, ValidationError

    constraints = Field(gt=gt, ge=ge, lt=lt, le=le, allow_inf_nan=False, strict=True)
    try:
        TypeAdapter(Annotated[float, constraints]).validate_python(value)
    except ValidationError as error:
        actual = repr(value) if isinstance(value, str) else value
        message = f"{format_flag(name)} must be {_describe_range(gt, ge, lt, le)}; got {actual}. {hint}"
        raise InputError(message.rstrip()) from error


def _describe_range(gt: float | None, ge: float | None, lt: float | None, le: float | None) -> str:
    if gt is not None and lt is not None:
        return f"between {gt} and {lt}, exclusive"
    if ge is not None and le is not None:
        return f"between {ge} and {le}, inclusive"
    bounds = {"greater than": gt, "at least": ge, "less than": lt, "at most": le}
    conditions = [f"{relation} {bound}" for relation, bound in bounds.items() if bound is not None]
    return " and ".join(conditions) or "a finite number"


def format_flag(name: str) -> str:
    """Return the command-line flag of the Python option `name`, such as `--from` for `from_`."""
    return "--" + name.rstrip("_").replace("_", "-")


def split_names(names: Names | None) -> list[str]:
    """Split `names`, such as `"a, b"` or `["a,b", "c"]`, into a list of single names. None gives `[]`."""
    values = [names] if isinstance(names, str) else names or []
    return [name.strip() for value in values for name in value.split(",") if name.strip()]
