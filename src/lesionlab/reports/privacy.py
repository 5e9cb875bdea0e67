"""The separation of `report.html`, which may be shared, from the review page, which holds patient data."""

import re
from collections.abc import Sequence

REVIEW_FILE = "review.html"
_QUOTATION = re.compile(r"(?<!\w)'.*?'(?!\w)", re.DOTALL)


def redact_warnings(warnings: Sequence[str]) -> list[str]:
    """Return `warnings` without their single-quoted text, which is how messages cite the user's data."""
    return [_QUOTATION.sub("[redacted]", warning) for warning in warnings]
