"""The on-disk cache of expensive results: its location, keys, size limit and eviction."""

import hashlib
import json
import math
import os
import re
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from lesionlab.errors import InputError

MEMBERS, DECODED = KINDS = "members", "decoded"
DEFAULT_LIMIT_GIB = 20
_ENTRY_PATTERN = re.compile(r"[0-9a-f]{32}(\.\w+)?")
"""A key, with a suffix while it is written. Nothing else is deleted, whatever `LESIONLAB_CACHE` names."""


def get_cache_root() -> Path:
    """Return the cache directory: `LESIONLAB_CACHE` if it is set, else the platform's user cache."""
    return Path(os.environ.get("LESIONLAB_CACHE") or user_cache_path("lesionlab"))


def get_limit_bytes() -> int:
    """Return the size limit. Raises `InputError` if `LESIONLAB_CACHE_GIB` is not a non-negative number."""
    text = os.environ.get("LESIONLAB_CACHE_GIB") or DEFAULT_LIMIT_GIB
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 2**30)
    raise InputError(
        f"LESIONLAB_CACHE_GIB={text} is invalid. Set it to a non-negative number of GiB, "
        f"such as {DEFAULT_LIMIT_GIB}."
    )


def create_private_directory(kind: str) -> Path:
    """Create and return the cache subdirectory for `kind`, one of `KINDS`.

    Only its owner may read it, because its contents are derived from patients' images.
    """
    directory = get_cache_root() / kind
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def compute_cache_key(*components: object) -> str:
    """Return 32 hexadecimal digits that identify the JSON-serialisable `components` and this release."""
    text = json.dumps([version("lesionlab"), *components], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def list_entries() -> dict[Path, int]:
    """Return each cache entry's size in bytes by path, most recently used first."""
    entries = []
    for entry in (entry for kind in KINDS for entry in (get_cache_root() / kind).glob("*")):
        if _ENTRY_PATTERN.fullmatch(entry.name):
            with suppress(OSError):  # Another job has just evicted it.
                size = sum(file.stat().st_size for file in entry.iterdir())
                entries.append((-entry.stat().st_mtime, entry, size))
    return {entry: size for _, entry, size in sorted(entries)}


def evict_entries() -> None:
    """Delete the least recently used entries that exceed the limit. Files already open remain readable."""
    remaining_bytes = get_limit_bytes()
    for entry, size in list_entries().items():
        if size > remaining_bytes:
            shutil.rmtree(entry, ignore_errors=True)
        else:
            remaining_bytes -= size
