"""Resolving the inputs of `predict` to named images."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from lesionlab.errors import InputError
from lesionlab.images.decoding import ImageSource
from lesionlab.images.discovery import IMAGE_SUFFIXES, find_images

ImageInput = str | Path | bytes | Image.Image | np.ndarray


def list_inputs(images: ImageInput | Iterable[ImageInput]) -> list[ImageInput]:
    """Return `images` as a list. A 4-D array is a batch, and an array of text holds paths.

    Raises:
        InputError: `images` is a DataFrame.
    """
    if hasattr(images, "columns"):
        raise InputError("images is a DataFrame. Pass its column of paths, and the DataFrame as metadata.")
    if isinstance(images, np.ndarray):
        return (
            list(images) if images.ndim >= 4 or (images.ndim == 1 and images.dtype.kind in "OU") else [images]
        )
    return [images] if isinstance(images, str | bytes) or not isinstance(images, Iterable) else list(images)


def collect_images(
    images: ImageInput | Iterable[ImageInput], metadata_path: Path | None = None, *, unique: bool = True
) -> tuple[list[str], list[ImageSource]]:
    """Expand the inputs into individual images.

    Args:
        images: One or several files, directories, PIL images, arrays or file contents; see `list_inputs`.
        metadata_path: The metadata table. It is skipped, because a shell pattern may include it in `images`.
        unique: Whether a file that is given several times counts once.

    Returns:
        The images' names and their sources. An in-memory image is named by its index.

    Raises:
        InputError: An input does not exist, is a table, has an unsupported type or contains no images.
    """
    entries: list[tuple[Path | int, str, ImageSource]] = []
    for index, item in enumerate(list_inputs(images)):
        if isinstance(item, bytes | Image.Image | np.ndarray):
            entries.append((index, str(index), item))
        elif not isinstance(item, str | Path):
            raise InputError(f"images must be paths, PIL images or arrays; got {type(item).__name__}.")
        elif (path := Path(item)).is_dir():
            files = find_images(path)
            if not files:
                raise InputError(f"{path} contains no images. Pass a directory of extracted image files.")
            entries += [(file.absolute(), file.relative_to(path).as_posix(), file) for file in files]
        elif path.exists():
            if metadata_path and path.resolve() == metadata_path.resolve():
                continue
            _reject_table(path)
            entries.append((path.absolute(), path.name, path))
        else:
            raise InputError(f"{path} does not exist. Pass image files or directories.")
    if not entries:
        raise InputError("images is empty. Pass at least one image.")
    distinct = {key: (name, source) for key, name, source in entries}
    selected = list(distinct.values()) if unique else [distinct[key] for key, _, _ in entries]
    # Two directories may both contain 1.jpg; such images are named by their full path.
    name_counts = Counter(name for name, _ in distinct.values())
    names = [
        source.as_posix() if name_counts[name] > 1 and isinstance(source, Path) else name
        for name, source in selected
    ]
    return names, [source for _, source in selected]


def _reject_table(path: Path) -> None:
    if (suffix := path.suffix.lower()) in IMAGE_SUFFIXES:
        return
    # Imported lazily, because it imports pandas.
    from lesionlab.tables.reading import TABLE_SUFFIXES

    if suffix in (*TABLE_SUFFIXES, ".txt"):
        raise InputError(
            f"{path} is a table, but predict takes image files or directories. Pass the images' directory, "
            f"with --metadata {path} for age, sex and site. For a label table, use `lesionlab evaluate`."
        )
