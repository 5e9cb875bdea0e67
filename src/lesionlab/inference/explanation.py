"""The saliency and attention maps of one prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource, open_image
from lesionlab.inference import occlusion
from lesionlab.model.decision import predict_classes
from lesionlab.model.ensemble import Ensemble, PredictionBatch
from lesionlab.model.metadata import Metadata
from lesionlab.model.prediction_rows import OK
from lesionlab.runtime.parallel import map_in_threads


@dataclass(frozen=True)
class Explanation:
    """The regions of `image` that support its `prediction`. Without one, the later fields are None."""

    image: str
    status: str
    reason: str
    prediction: str | None = None
    photograph: Image.Image | None = field(default=None, repr=False)
    """The image, upright and at display size."""
    saliency: np.ndarray | None = field(default=None, repr=False)
    """A square map that spans the whole image."""
    attention: np.ndarray | None = field(default=None, repr=False)
    """Likewise; None unless the model has attention pooling."""

    @property
    def peak(self) -> tuple[float, float] | None:
        """The (x, y) of the highest saliency from the top left, as fractions of the width and height."""
        return None if self.saliency is None else occlusion.find_peak(self.saliency)

    @property
    def overlay(self) -> Image.Image | None:
        """`photograph` with the salient regions highlighted."""
        return self._draw_overlay(self.saliency)

    @property
    def attention_overlay(self) -> Image.Image | None:
        """`photograph` with the regions of high attention highlighted."""
        return self._draw_overlay(self.attention)

    def _draw_overlay(self, heatmap: np.ndarray | None) -> Image.Image | None:
        if self.photograph is None or heatmap is None:
            return None
        return occlusion.draw_overlay(self.photograph, heatmap)


def check_explainable(ensemble: Ensemble) -> None:
    """Raise `InputError` if `ensemble` reads no images."""
    if not ensemble.members:
        raise InputError("This model uses only metadata, so it has no saliency maps. Omit --explain.")


def explain_image(
    ensemble: Ensemble,
    name: str,
    source: ImageSource,
    metadata: Metadata,
    class_index: int,
    reason: str = "",
    map_chunks: occlusion.ChunkMapper = map_in_threads,
) -> Explanation:
    """Explain one class of a readable image.

    Args:
        ensemble: A model with at least one member.
        name: The image's name.
        source: The image.
        metadata: Its metadata, one row.
        class_index: The class to explain.
        reason: The caveat of the image's prediction.
        map_chunks: As for `compute_saliency_maps`.

    Returns:
        The explanation, with the status `OK`.
    """
    image = open_image(source, occlusion.DISPLAY_SIZE)
    return Explanation(
        name,
        OK,
        reason,
        ensemble.manifest.classes[class_index],
        occlusion.resize_for_display(image),
        occlusion.compute_saliency_maps(ensemble, image, metadata, map_chunks)[class_index],
        occlusion.compute_attention_map(ensemble, image),
    )


def explain_batch(
    ensemble: Ensemble,
    names: Sequence[str],
    sources: Sequence[ImageSource],
    metadata: Metadata,
    batch: PredictionBatch,
) -> Iterator[Explanation]:
    """Yield an explanation of each prediction in `batch`, which `ensemble` made.

    `names`, `sources` and `metadata` have one entry per image. A rejected image gets no saliency map.
    """
    y_pred = iter(predict_classes(batch.probabilities, ensemble.manifest.prior, ensemble.manifest.costs))
    for row, (name, source, status) in enumerate(zip(names, sources, batch.statuses, strict=True)):
        if status.name == OK:
            image_metadata = metadata.select_rows(slice(row, row + 1))
            yield explain_image(ensemble, name, source, image_metadata, next(y_pred), status.reason)
        else:
            yield Explanation(name, status.name, status.reason)
