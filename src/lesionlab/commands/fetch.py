"""`fetch`: download a public data set from its publisher."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from lesionlab.downloads.archives import extract_archive, list_archive
from lesionlab.downloads.catalogue import PUBLIC_DATASETS, PublicDataset
from lesionlab.downloads.download import download_file
from lesionlab.errors import InputError
from lesionlab.runtime.output_directory import STAGING_PREFIX, check_output_directory, stage_output_directory
from lesionlab.runtime.progress import log

DOWNLOAD_DIRECTORY = f"{STAGING_PREFIX}downloads"
ATTRIBUTION_FILE = "SOURCE.md"


@dataclass(frozen=True)
class Fetched:
    """The result of `fetch`: the output directory, the name of the data set and its number of images."""

    out: Path
    name: str
    images: int

    def summary(self) -> str:
        """Return the text that the command line prints."""
        return (
            f"Fetched {self.name}: {self.images:,} images in {self.out}. "
            f"See {ATTRIBUTION_FILE} for the licence."
        )


def fetch(name: str, *, out: str | Path, overwrite: bool = False) -> Fetched:
    """Download a public data set into a directory that every command can read.

    An interrupted download resumes when the call is repeated.

    Args:
        name: `ham10000`, `isic2018-test`, `isic2019` or `isic2020`.
        out: The output directory.
        overwrite: Whether to replace an earlier result in `out`.

    Returns:
        The output directory, the name of the data set and its number of images.

    Raises:
        InputError: `name` is unknown, a download fails or is corrupt, or `out` is not writable, or is not
            empty and `overwrite` is false.
    """
    name, out = name.strip().lower(), Path(out)
    if name not in PUBLIC_DATASETS:
        raise InputError(f"Unknown data set '{name}'. Choose one of {', '.join(PUBLIC_DATASETS)}.")
    check_output_directory(out, overwrite)
    dataset = PUBLIC_DATASETS[name]
    log.info("%s", "\n".join(_format_attribution(dataset)))
    try:
        (out / DOWNLOAD_DIRECTORY).mkdir(parents=True, exist_ok=True)
        paths = [download_file(file, out / DOWNLOAD_DIRECTORY) for file in dataset.files]
        image_count = _install_downloads(dataset, paths, out, overwrite)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error}. Choose another --out.") from error
    shutil.rmtree(out / DOWNLOAD_DIRECTORY)
    return Fetched(out, name, image_count)


def _install_downloads(dataset: PublicDataset, paths: list[Path], out: Path, overwrite: bool) -> int:
    """Extract or copy the downloaded `paths` into `out` atomically, and return the number of images."""
    files = dict(zip(paths, dataset.files, strict=True))
    relative_paths = [
        relative_path
        for path, file in files.items()
        for relative_path in (list_archive(path) if file.is_archive else [Path(file.name)])
    ]
    top_level_names = [relative_path.parts[0] for relative_path in relative_paths]
    with stage_output_directory(
        out, [*sorted(set(top_level_names)), ATTRIBUTION_FILE], overwrite
    ) as staging_directory:
        for path, file in files.items():
            (extract_archive if file.is_archive else shutil.copy)(path, staging_directory)
        lines = [*_format_attribution(dataset), *(f"From: {file.url}" for file in dataset.files)]
        (staging_directory / ATTRIBUTION_FILE).write_text("\n\n".join(lines) + "\n", encoding="utf-8")
    return top_level_names.count("images")


def _format_attribution(dataset: PublicDataset) -> list[str]:
    return [dataset.title, f"Licence: {dataset.licence}", *(f"Cite: {text}" for text in dataset.citations)]
