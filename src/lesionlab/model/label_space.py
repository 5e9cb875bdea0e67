"""The classes that a model or a table of predictions distinguishes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

BINARY_CLASSES = ["benign", "malignant"]


@dataclass(frozen=True)
class LabelSpace:
    """Class names in the order of the probability columns."""

    classes: Sequence[str]
    malignant_classes: Sequence[str] = ()
    """Empty where malignancy is unknown."""
    label_mapping: Mapping[str, str] = field(default_factory=dict)
    """The class of each training label that `--merge` or `--task` changed."""

    @property
    def malignant_mask(self) -> list[bool]:
        """For each of `classes`, whether it is malignant."""
        return [name in self.malignant_classes for name in self.classes]


BINARY_LABEL_SPACE = LabelSpace(BINARY_CLASSES, BINARY_CLASSES[1:])
