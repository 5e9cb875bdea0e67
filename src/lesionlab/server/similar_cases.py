"""The nearest labelled cases of an upload, for `serve --similar`."""

from pathlib import Path
from typing import Any

import pandas as pd

from lesionlab.datasets.vocabulary.diagnoses import get_display_name
from lesionlab.images.encoding import encode_thumbnail
from lesionlab.inference.classifier import LesionClassifier


class SimilarCaseFinder:
    """A reference set that is embedded once. Any number of threads may search it."""

    def __init__(self, classifier: LesionClassifier, reference: str | Path | pd.DataFrame) -> None:
        """Index the labelled data set `reference`; raise `InputError` as `classifier.build_index` does."""
        self._classifier, self._index = classifier, classifier.build_index(reference)
        self._paths = dict(zip(self._index.table["image"], self._index.table["path"], strict=True))

    def find_cases(self, contents: bytes) -> list[dict[str, Any]]:
        """Return the rows of `find_similar` for the image file `contents`, with a `name` and a thumbnail."""
        neighbours = self._classifier.find_similar(contents, self._index).drop(columns="image")
        return [
            row
            | {
                "name": get_display_name(row["label"]),
                "photograph": encode_thumbnail(self._paths[row["other"]]),
            }
            for row in neighbours.to_dict("records")
        ]
