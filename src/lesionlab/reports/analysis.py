"""The results that a report leads with: per lesion where lesions have several images, otherwise per image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

IMAGE, LESION = "image", "lesion"


@dataclass(frozen=True)
class Analysis:
    """The metrics for one unit of analysis."""

    unit: str
    """`IMAGE` or `LESION`."""
    metrics: Mapping[str, Any]
    """`metrics.json`, or its `per_lesion`."""

    @classmethod
    def list_analyses(cls, metrics: Mapping[str, Any]) -> list[Self]:
        """Return the analyses in `metrics`, the contents of `metrics.json`. The primary one is first."""
        per_lesion = [cls(LESION, metrics["per_lesion"])] if "per_lesion" in metrics else []
        return [*per_lesion, cls(IMAGE, metrics)]

    @classmethod
    def find_comparison(cls, metrics: Mapping[str, Any]) -> Self | None:
        """Return the first of `list_analyses(metrics)` that compares several systems, if any does."""
        return next((entry for entry in cls.list_analyses(metrics) if "systems" in entry.metrics), None)

    @property
    def operating_point(self) -> Mapping[str, Any] | None:
        """The screening metrics at the decision threshold; None if malignancy is unknown."""
        return self.get_operating_point(self.metrics)

    def get_operating_point(self, metrics: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Return the screening metrics for `unit` in `metrics`, which may be those of one source."""
        return metrics.get("flag", {}).get(f"per_{self.unit}")
