"""Rendering saliency maps in the background, so that they neither delay predictions nor outlive a request."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

from lesionlab.images.decoding import open_image
from lesionlab.images.encoding import encode_jpeg_uri
from lesionlab.inference import occlusion
from lesionlab.inference.explanation import explain_image
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata
from lesionlab.runtime.parallel import get_thread_count

IMAGE_KEYS = ("photograph", "map", "attention")


def encode_preview(contents: bytes) -> str:
    """Return a data URI of the image file `contents` at display size. Raises `UnreadableImage`."""
    return encode_jpeg_uri(occlusion.resize_for_display(open_image(contents, occlusion.DISPLAY_SIZE)))


class OverlayRenderer:
    """Computes one map at a time on half of the cores. A map costs dozens of predictions."""

    def __init__(self, model: Ensemble) -> None:
        self._model = model
        self._map_pool = ThreadPoolExecutor(1)
        self._chunk_pool = ThreadPoolExecutor(max(get_thread_count() // 2, 1))

    async def render_images(
        self, contents: bytes, metadata: Metadata, class_name: str | None
    ) -> dict[str, str | None]:
        """Render an image and its overlays. Cancelling the call stops the networks after their current chunk.

        Args:
            contents: A readable image file.
            metadata: Its metadata, one row.
            class_name: The class to explain. None renders no overlay.

        Returns:
            A data URI for each of `IMAGE_KEYS`, or None for an overlay that does not exist.
        """
        if class_name is None or not self._model.members:
            return dict.fromkeys(IMAGE_KEYS) | {
                "photograph": await asyncio.to_thread(encode_preview, contents)
            }
        is_abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(
                self._map_pool.submit(self._render_images, contents, metadata, class_name, is_abandoned)
            )
        finally:
            is_abandoned.set()

    def _render_images(
        self, contents: bytes, metadata: Metadata, class_name: str, is_abandoned: threading.Event
    ) -> dict[str, str | None]:
        def map_chunks[Result](function: Callable[[int], Result], starts: range) -> Iterator[Result]:
            def run_chunk(start: int) -> Result:
                if is_abandoned.is_set():
                    raise CancelledError
                return function(start)

            return self._chunk_pool.map(run_chunk, starts)

        class_index = self._model.manifest.classes.index(class_name)
        explanation = explain_image(self._model, "", contents, metadata, class_index, map_chunks=map_chunks)
        images = explanation.photograph, explanation.overlay, explanation.attention_overlay
        return {
            key: encode_jpeg_uri(item) if item else None for key, item in zip(IMAGE_KEYS, images, strict=True)
        }
