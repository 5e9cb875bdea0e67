"""Copying decoded images to the training device."""

import numpy as np
import torch
from torch import Tensor

from lesionlab.images.store import ImageArray

MAX_MEMORY_FRACTION = 0.4
"""Of a GPU's free memory. The rest is for the network's activations."""


class DeviceImages:
    """Loads rows of an image array. On a CUDA device with enough memory, each row is copied only once."""

    def __init__(self, images: ImageArray, rows: np.ndarray, device: torch.device) -> None:
        """`rows` are all the rows of `images` that will be loaded onto `device`."""
        self._images, self._device, self._rows = images, device, np.unique(rows)
        self._is_resident = np.zeros(len(self._rows), bool)
        self._resident: Tensor | None = None
        if device.type == "cuda":
            torch.cuda.empty_cache()  # Blocks that an earlier network left would not count as free.
            image = images[int(rows[0])]
            if len(self._rows) * image.nbytes < MAX_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]:
                self._resident = torch.empty(
                    (len(self._rows), *image.shape), dtype=torch.uint8, device=device
                )

    def load_rows(self, rows: np.ndarray) -> Tensor:
        """Return the uint8 images of `rows` on the device."""
        if self._resident is None:
            return self._copy_array(self._images[rows])
        slots = np.searchsorted(self._rows, rows)
        if len(missing := np.unique(slots[~self._is_resident[slots]])):
            self._resident[self._copy_array(missing)] = self._copy_array(self._images[self._rows[missing]])
            self._is_resident[missing] = True
        return self._resident[self._copy_array(slots)]

    def _copy_array(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=self._device.type == "cuda")
