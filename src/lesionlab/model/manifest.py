"""The schema of `model.json`, which describes everything in a saved model except its weights."""

import hashlib
import json
import math
import zlib
from collections.abc import Callable, Sized
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lesionlab.errors import InputError
from lesionlab.model.decision import DecisionRule
from lesionlab.model.label_space import LabelSpace
from lesionlab.options import validate_range
from lesionlab.runtime.files import write_json

FORMAT_VERSION = 4
MANIFEST_FILE, CARD_FILE = "model.json", "card.md"
PIXELS = "pixels"
"""The `network` of a member whose features are the raw pixels."""
MAX_VIEWS = 8
DEFAULT_SENSITIVITY = 0.95
AGE_KNOTS = tuple(range(0, 91, 10))
MAX_STORED_RISKS = 200
MODEL_ID_LENGTH = 12

type Probability = Annotated[float, Field(ge=0, le=1)]
type FusionFactor = Annotated[float, Field(ge=1e-3, le=1e3)]


class Record(BaseModel):
    """Base class of stored JSON objects: immutable, finite, and without unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True, validate_by_name=True
    )


class Architecture(Record):
    """A member's network and input. Images are resized to `size` x `size`; `views` views are averaged."""

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=200)]
    network: str
    size: Annotated[int, Field(ge=16, le=1024)]
    attention: bool = False
    normalised: bool = False
    views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] = 1
    input_size: Annotated[int | None, Field(ge=16, le=1024, alias="side")] = None
    """The backbone's input size, if it differs from `size`. This and `crops` exist from format 3."""
    crops: Annotated[
        tuple[Annotated[float, Field(ge=0.25, le=1)], ...], Field(min_length=1, max_length=4)
    ] = (1,)
    """Centre crops, as fractions of the image size. The ONNX graph averages each view over them."""

    @model_validator(mode="after")
    def _validate_attention_crops(self) -> Self:
        if self.attention and self.crops != (1,):
            raise ValueError("attention pooling needs the whole image, so crops must be [1]")
        return self


class MetadataCoding(Record):
    """The statistics and categories with which `encode_metadata` encodes age, sex and site."""

    style: Literal["one-hot", "codes"]
    age_mean: float
    age_spread: Annotated[float, Field(gt=0)]
    sites: list[str]
    code_means: tuple[float, float]


class HeadLayout(Record):
    """Which of the members' outputs the head reads, and whether it has fitted estimators."""

    reads: Literal["logits", "probabilities", "features"] = "logits"
    metadata: MetadataCoding | None = None
    fitted: bool = False


class Calibration(Record):
    """Probabilities are `softmax(scale * scores + bias)`."""

    scale: float
    bias: list[float]


class MetadataLikelihood(Record):
    """Per-class log likelihood ratios for each of `AGE_KNOTS`, each sex and each site."""

    weight: float
    age: Annotated[list[list[float]], Field(min_length=len(AGE_KNOTS), max_length=len(AGE_KNOTS))]
    sex: dict[str, list[float]]
    site: dict[str, list[float]]


class InputColumn(Record):
    """A column of `--inputs`: how `encode_input` encodes it, and its effect on the log probabilities."""

    name: Annotated[str, Field(min_length=1)]
    kind: Literal["numeric", "categorical"]
    categories: list[str] = []
    unit: str = ""
    """What followed the numbers in the training table, such as `mm`."""
    missing_code: float | None = None
    """A number that marks a missing value."""
    mean: float = 0
    spread: Annotated[float, Field(gt=0)] = 1
    coefficients: list[list[float]] = []
    """One row per feature, with one value per class."""

    @property
    def feature_count(self) -> int:
        """The number of features: an intercept and a slope, or one indicator per category."""
        return 2 if self.kind == "numeric" else len(self.categories)


class LesionFusion(Record):
    """The parameters of `model.lesion_fusion`. The defaults give the geometric mean of the probabilities."""

    weights: dict[str, FusionFactor] = {}
    """By image type. Any other type has a weight of 1."""
    same_type_scale: FusionFactor = 1
    """Multiplies the log ratios of a lesion that has several images of one type."""
    mixed_type_scale: FusionFactor = 1
    """Multiplies the log ratios of a lesion that has images of several types."""


class RiskSample(Record):
    """The sorted `p_malignant` of `count` held-out cases, or evenly spaced quantiles if there are many."""

    count: Annotated[int, Field(ge=0, le=10**7)]
    risks: list[Probability]

    @model_validator(mode="after")
    def _validate_risks(self) -> Self:
        if len(self.risks) != min(self.count, MAX_STORED_RISKS):
            raise ValueError(f"risks must have count values, up to {MAX_STORED_RISKS}")
        return self


class ClassSample(Record):
    """The probabilities of `count` held-out cases of one malignant class, or of evenly ranked ones."""

    count: Annotated[int, Field(ge=1, le=10**7)]
    probabilities: Annotated[list[list[Probability]], Field(min_length=1)]
    """One row per case, with one value for each of `Manifest.malignant`."""


class HeldOutRisks(Record):
    """The risks of held-out images or lesions."""

    positives: RiskSample
    negatives: RiskSample
    source_positives: list[RiskSample] = []
    """The malignant cases of each large source, if there are several sources."""
    by_class: dict[str, ClassSample] = {}
    """If there are several malignant classes, the cases of each, to set a threshold for some of them."""

    def transform_risks(self, transform: Callable[[float, float], float]) -> HeldOutRisks:
        """Return a copy with each value replaced by `transform(value, the case's p_malignant)`."""
        positives, negatives, *source_positives = (
            sample.model_copy(update={"risks": [transform(risk, risk) for risk in sample.risks]})
            for sample in (self.positives, self.negatives, *self.source_positives)
        )
        by_class = {
            name: sample.model_copy(
                update={
                    "probabilities": [
                        [transform(value, sum(row)) for value in row] for row in sample.probabilities
                    ]
                }
            )
            for name, sample in self.by_class.items()
        }
        return HeldOutRisks(
            positives=positives, negatives=negatives, source_positives=source_positives, by_class=by_class
        )


class ValidationScores(Record):
    """What `model.validation_scores` sets thresholds from. Each list is with metadata, then without."""

    images: Annotated[list[HeldOutRisks], Field(min_length=1)]
    lesions: list[HeldOutRisks] = []
    """Empty unless a held-out lesion had several images."""
    rejection_rate: Probability | None = None
    """The fraction of the readable held-out images that the model rejects."""

    def map_variants(self, transform: Callable[[HeldOutRisks], HeldOutRisks]) -> Self:
        """Return a copy with `transform` applied to each entry of `images` and `lesions`."""
        return self.model_copy(
            update={"images": [*map(transform, self.images)], "lesions": [*map(transform, self.lesions)]}
        )


class Manifest(Record):
    """The contents of `model.json`."""

    format: int = FORMAT_VERSION
    method: str
    classes: Annotated[list[str], Field(min_length=2)]
    prior: list[Annotated[float, Field(gt=0)]]
    members: list[Architecture]
    head: HeadLayout
    calibration: Calibration
    metadata_likelihood: Annotated[MetadataLikelihood | None, Field(alias="evidence")] = None
    inputs: list[InputColumn] = []
    lesion_fusion: LesionFusion = LesionFusion()
    costs: list[list[float]] | None = None
    """`costs[true_class][predicted_class]`. None weights every class equally."""
    label_mapping: Annotated[dict[str, str], Field(alias="joined")] = {}
    """The class of each training label that `--merge` or `--task` changed."""
    malignant: list[str] | None = None
    flag_threshold: float | None = None
    lesion_threshold: float | None = None
    """The threshold for a lesion's fused `p_malignant`. None uses `flag_threshold`."""
    target_sensitivity: Annotated[float | None, Field(gt=0, lt=1, alias="sensitivity")] = DEFAULT_SENSITIVITY
    """The sensitivity that the thresholds were chosen for; None after `--threshold`."""
    validation_scores: ValidationScores | None = None
    """None before format 4, and without malignant classes."""
    threshold_positive_count: Annotated[int | None, Field(ge=0)] = None
    """The number of malignant images that set `flag_threshold`. None before format 4."""
    synthetic: bool = False
    downsamples: Annotated[bool, Field(alias="halves")] = False
    """Whether `downsample_image` is applied before resizing. False in format 1."""
    has_ood_detector: Annotated[bool, Field(alias="refuses")] = False
    """Whether the model includes the network of `model.ood`. False in format 1."""
    checksums: dict[str, int] = {}
    """CRC-32 of each binary file, from format 3. Corrupt weights would otherwise load without an error."""

    @model_validator(mode="after")
    def _validate_classes(self) -> Self:
        rows: list[Sized] = [self.prior, self.calibration.bias]
        if self.costs is not None:
            rows += [self.costs, *self.costs]
        if self.metadata_likelihood:
            rows += [
                *self.metadata_likelihood.age,
                *self.metadata_likelihood.sex.values(),
                *self.metadata_likelihood.site.values(),
            ]
        if any(len(column.coefficients) != column.feature_count for column in self.inputs):
            raise ValueError("each of inputs needs one row of coefficients per feature")
        rows += [row for column in self.inputs for row in column.coefficients]
        if any(len(row) != len(self.classes) for row in rows):
            raise ValueError(
                "prior, calibration.bias, costs, evidence and inputs need one value for each class"
            )
        if not {*(self.malignant or ()), *self.label_mapping.values()} <= set(self.classes):
            raise ValueError("a class in malignant or joined is missing from classes")
        if len(set(self.classes)) < len(self.classes) or set(self.classes) == set(self.malignant or ()):
            raise ValueError("classes must be unique, and at least one must be benign")
        scores = self.validation_scores
        for variant in (*scores.images, *scores.lesions) if scores else ():
            widths = {len(row) for sample in variant.by_class.values() for row in sample.probabilities}
            if widths - {len(self.malignant or ())}:
                raise ValueError("by_class in validation_scores needs one value for each malignant class")
        return self

    @property
    def label_space(self) -> LabelSpace:
        """The model's classes."""
        return LabelSpace(self.classes, self.malignant or (), self.label_mapping)

    @property
    def decision_rule(self) -> DecisionRule:
        """How the model's probabilities become a predicted class and a screening result."""
        return DecisionRule(
            self.prior,
            self.costs,
            self.flag_threshold,
            self.target_sensitivity,
            self.threshold_positive_count,
        )

    @property
    def lesion_rule(self) -> DecisionRule:
        """`decision_rule` for the fused probabilities of a lesion."""
        if self.lesion_threshold is None:
            return self.decision_rule
        variants = self.validation_scores.lesions if self.validation_scores else []
        positive_count = variants[0].positives.count if variants else None
        return replace(
            self.decision_rule, threshold=self.lesion_threshold, threshold_positive_count=positive_count
        )

    @property
    def reads_attributes(self) -> bool:
        """Whether age, sex or site affects the predictions."""
        return bool(self.head.metadata or self.metadata_likelihood)

    @property
    def reads_metadata(self) -> bool:
        """Whether anything besides the images affects the predictions."""
        return self.reads_attributes or bool(self.inputs)

    @property
    def image_types(self) -> list[str]:
        """The image types that have a weight of their own in a lesion's fusion."""
        return list(self.lesion_fusion.weights)

    @property
    def sites(self) -> list[str]:
        """The anatomical sites that the model distinguishes."""
        encoded_sites = self.head.metadata.sites if self.head.metadata else ()
        return sorted({*encoded_sites, *(self.metadata_likelihood.site if self.metadata_likelihood else ())})

    @property
    def prevalence(self) -> float:
        """The malignant fraction that the probabilities are calibrated for."""
        pairs = zip(self.classes, self.prior, strict=True)
        return sum(fraction for name, fraction in pairs if name in (self.malignant or ()))

    def adjust_prevalence(self, prevalence: float | None) -> Self:
        """Adjust the probabilities to another prevalence by Bayes' rule.

        The same images remain screen-positive and, without `costs`, keep their predicted class.

        Args:
            prevalence: The target malignant fraction. None changes nothing.

        Returns:
            A manifest with the adjusted prior, biases, thresholds and validation scores.

        Raises:
            InputError: See `check_prevalence`.
        """
        if prevalence is None:
            return self
        check_prevalence(prevalence, bool(self.malignant))
        malignant_factor = prevalence / self.prevalence
        benign_factor = (1 - prevalence) / (1 - self.prevalence)
        prior = [
            fraction * (malignant_factor if name in (self.malignant or ()) else benign_factor)
            for name, fraction in zip(self.classes, self.prior, strict=True)
        ]

        def adjust_probability(probability: float, risk: float) -> float:
            return min(
                probability * malignant_factor / (risk * malignant_factor + max(1 - risk, 0) * benign_factor),
                1,
            )

        threshold, lesion_threshold = self.flag_threshold or 0, self.lesion_threshold
        scores = self.validation_scores and self.validation_scores.map_variants(
            lambda variant: variant.transform_risks(adjust_probability)
        )
        return self.adjust_prior(prior).model_copy(
            update={
                "flag_threshold": adjust_probability(threshold, threshold),
                "lesion_threshold": lesion_threshold
                and adjust_probability(lesion_threshold, lesion_threshold),
                "validation_scores": scores,
            }
        )

    def adjust_prior(self, prior: list[float]) -> Self:
        """Return a copy calibrated for the class frequencies `prior`. The caller must reset the threshold."""
        per_class = zip(self.calibration.bias, prior, self.prior, strict=True)
        biases = [bias + math.log(target / source) for bias, target, source in per_class]
        calibration = Calibration(scale=self.calibration.scale, bias=biases)
        return self.model_copy(update={"prior": prior, "calibration": calibration})

    def replace_threshold(self, threshold: float | None) -> Self:
        """Return a copy whose `flag_threshold` is `threshold`."""
        return self.model_copy(update={"flag_threshold": threshold})


def check_prevalence(prevalence: float, malignancy_known: bool = True) -> None:
    """Raise `InputError` if `prevalence` is outside (0, 1), or if `malignancy_known` is false."""
    validate_range("prevalence", prevalence, gt=0, lt=1, hint="For 2%, pass 0.02.")
    if not malignancy_known:
        raise InputError("--prevalence requires known malignant classes. Specify them with --positive.")


def describe_members(members: list[Architecture]) -> str:
    """Return the network and input size of each of `members` as one line, or "none" if empty."""
    return (
        ", ".join(f"{member.network} at {member.input_size or member.size} px" for member in members)
        or "none"
    )


def write_manifest(manifest: Manifest, directory: Path) -> None:
    """Write `manifest` to `directory`. Call this last: it stores checksums of the other files there."""
    write_json(
        manifest.model_dump() | {"format": FORMAT_VERSION, "checksums": _compute_checksums(directory)},
        directory / MANIFEST_FILE,
    )


def compute_model_id(directory: Path) -> str:
    """Return a short hash of the model in `directory`, which `read_manifest` has validated.

    It covers `model.json`, whatever its formatting, and the weights. It ignores the path and the card.
    """
    content = json.loads((directory / MANIFEST_FILE).read_bytes())
    content["checksums"] = content.get("checksums") or _compute_checksums(directory)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:MODEL_ID_LENGTH]


def _compute_checksums(directory: Path) -> dict[str, int]:
    checksums = {}
    for path in sorted(directory.iterdir()):
        if path.suffix in (".onnx", ".safetensors", ".skops") and path.is_file():
            checksum = 0
            with path.open("rb") as file:
                while block := file.read(2**18):
                    checksum = zlib.crc32(block, checksum)
            checksums[path.name] = checksum
    return checksums


def read_manifest(directory: Path) -> Manifest:
    """Read `model.json` and verify the checksums of the model's other files.

    Args:
        directory: The model directory.

    Returns:
        The validated manifest.

    Raises:
        InputError: The manifest is missing, invalid or of a newer format, or a checksum differs.
    """
    path = directory / MANIFEST_FILE
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {content['format']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade lesionlab."
            )
        manifest = Manifest.model_validate(content)
    except InputError:
        raise
    except ValidationError as error:
        raise create_damaged_error(path, format_validation_error(error)) from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise create_damaged_error(path, "it is not a valid model manifest") from error
    # A missing file is reported later, by the code that opens it.
    for name, checksum in _compute_checksums(directory).items() if manifest.checksums else ():
        if checksum != manifest.checksums.get(name, checksum):
            raise create_damaged_error(directory / name, f"its checksum differs from that in {MANIFEST_FILE}")
    return manifest


def format_validation_error(error: ValidationError) -> str:
    """Return the first failure in `error` as `field.path: message`."""
    first_error = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first_error["loc"])), first_error["msg"]]))


def create_damaged_error(path: Path, cause: str) -> InputError:
    """Return the error for a model file or directory at `path` that is unusable because of `cause`."""
    return InputError(f"{path} is missing or damaged ({cause}). Copy the complete model directory again.")
