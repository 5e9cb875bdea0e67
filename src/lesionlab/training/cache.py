"""Trained members in the cache, keyed by a hash of their data and settings."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lesionlab.runtime.caching import MEMBERS, create_private_directory, evict_entries, get_cache_root
from lesionlab.runtime.files import open_atomic


def restore_entry(key: str, file_names: Sequence[str], directory: Path) -> bool:
    """Copy `file_names` from the entry `key` into `directory`. Return False if the cache lacks one."""
    entry = get_cache_root() / MEMBERS / key
    try:
        for name in file_names:
            with (entry / name).open("rb") as source, open_atomic(directory / name) as target:
                shutil.copyfileobj(source, target)
        os.utime(entry)
    except OSError:
        return False
    return True


def store_entry(key: str, paths: Sequence[Path]) -> None:
    """Atomically store the files `paths` as the entry `key`. A full or read-only cache is ignored."""
    with suppress(OSError):
        root = create_private_directory(MEMBERS)
        with tempfile.TemporaryDirectory(prefix=f"{key}.", dir=root) as staging_directory:
            for path in paths:
                shutil.copyfile(path, Path(staging_directory) / path.name)
            shutil.rmtree(root / key, ignore_errors=True)
            Path(staging_directory).rename(root / key)
        evict_entries()
