"""`cache`: show the size of the cache, or clear it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from lesionlab.runtime.caching import DECODED, MEMBERS, get_cache_root, get_limit_bytes, list_entries


@dataclass(frozen=True)
class Cache:
    """The cache directory, and the sizes in bytes of its decoded images, its networks and its limit."""

    folder: Path
    images: int
    networks: int
    limit: int

    def summary(self) -> str:
        """Return the text that the command line prints."""
        images, networks, limit = (size / 2**30 for size in (self.images, self.networks, self.limit))
        return (
            f"Decoded images: {images:.2f} GiB. Networks: {networks:.2f} GiB. Limit: {limit:g} GiB.\n"
            f"Directory: {self.folder}"
        )


def cache(*, clear: bool = False) -> Cache:
    """Measure the cache, and optionally clear it first.

    Args:
        clear: Whether to delete all entries. Running jobs and saved models do not depend on them.

    Returns:
        The cache directory, its sizes and its limit.

    Raises:
        InputError: `LESIONLAB_CACHE_GIB` is not a non-negative number.
    """
    for entry in list_entries() if clear else ():
        shutil.rmtree(entry)
    entries = list_entries().items()
    sizes = (sum(size for entry, size in entries if entry.parent.name == kind) for kind in (DECODED, MEMBERS))
    return Cache(get_cache_root(), next(sizes), next(sizes), get_limit_bytes())
