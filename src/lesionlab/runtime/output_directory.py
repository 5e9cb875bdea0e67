"""Atomic writing of `--out`: no data loss, no partial result that looks complete, one writer at a time.

A job writes into a hidden staging directory inside the output directory. Its subdirectories are `new`
(output being written), `ready` (complete output waiting to be published), `old` (output being replaced) and
`work` (checkpoints from which a later attempt can resume).
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lesionlab.errors import InputError
from lesionlab.runtime.files import explain_full_disk, write_json

STAGING_PREFIX = ".lesionlab-"
STAGING_DIRECTORY = f"{STAGING_PREFIX}stage"
SETTINGS_FILE = "settings.json"
NOTES = "notes"
"""The settings key that is stored but not compared."""


def check_output_directory(out: Path, overwrite: bool, option: str = "--out") -> None:
    """Validate the output directory `out`, the value of `option`, before any work starts.

    Raises:
        InputError: `out` is a file, or is not empty and `overwrite` is false.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{option} must be a directory, but {out} is a file. Choose another {option}.")
    if (
        out.is_dir()
        and not overwrite
        and any(not path.name.startswith(STAGING_PREFIX) for path in out.iterdir())
    ):
        with lock_directory(out, option=option):
            _publish_result(out / STAGING_DIRECTORY)
        raise InputError(f"{out} is not empty. Choose another {option}, or add --overwrite.")


@contextmanager
def lock_directory(
    directory: Path, staging_name: str = STAGING_DIRECTORY, target: Path | None = None, option: str = "--out"
) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock in it. The OS releases the lock of a killed job.

    Args:
        directory: The directory to lock. If it is created here and stays empty, it is removed on exit.
        staging_name: The name of the staging directory, after which the lock file is named.
        target: The path to name in the error message. By default, `directory`.
        option: The option to name in the error message.

    Raises:
        InputError: Another job holds the lock, or `directory` is not writable.
    """
    is_new, path = not directory.exists(), directory.absolute() / f"{staging_name}.lock"
    lock = FileLock(path, blocking=False, is_singleton=True)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"Another job is writing {target or directory}. Wait, or choose another {option}."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another {option}."
        ) from error
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows cannot delete an open file; filelock removes it there.
                path.unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def stage_output_directory(
    out: Path,
    names: Sequence[str],
    overwrite: bool,
    inputs: Iterable[str | Path] = (),
    marker: str = "",
    *,
    resumes: bool = False,
    requires_empty: bool = True,
    option: str = "--out",
) -> Iterator[Path]:
    """Yield a hidden directory whose entries move to `out` only if the context exits without error.

    Args:
        out: The output directory.
        names: The files and directories to publish, in this order.
        overwrite: Whether to replace existing `names`. Other entries of `out` are kept.
        inputs: Paths that must not be replaced.
        marker: The entry that identifies an earlier result; by default the last of `names`. A non-empty
            directory is replaced only if this entry exists.
        resumes: Whether the caller resumes an unfinished run, and validates its checkpoints itself.
        requires_empty: Whether `out` must be empty unless `overwrite` is set.
        option: The option whose value is `out`, for error messages.

    Raises:
        InputError: `out` is locked or not writable, or writing would replace an input, a directory of the
            user's or, without `overwrite`, an earlier result or an unfinished run.
    """
    check_output_directory(out, overwrite=True, option=option)
    with lock_directory(out, option=option):
        _publish_result(out / STAGING_DIRECTORY)
        check_output_directory(out, overwrite or not requires_empty, option)
        if _has_checkpoint(out / STAGING_DIRECTORY / "work") and not (resumes or overwrite):
            raise InputError(
                f"{out} contains an unfinished run. Choose another directory, or add --overwrite."
            )
        if not (out / (marker or names[-1])).exists():
            for directory in (out / name for name in names):
                if directory.is_dir() and any(directory.iterdir()):
                    raise InputError(
                        f"{directory} is not from an earlier result. Move it, or choose another {option}."
                    )
        with _stage_entries(out / STAGING_DIRECTORY, names, inputs, option) as pending_directory:
            yield pending_directory


@contextmanager
def stage_output_file(
    out: Path, overwrite: bool, inputs: Iterable[str | Path] = (), option: str = "--out"
) -> Iterator[Path]:
    """Yield a hidden path that is renamed to `out` only if the context exits without error.

    Args:
        out: The output file.
        overwrite: Whether to replace an existing `out`.
        inputs: Paths that must not be replaced.
        option: The flag that error messages name.

    Raises:
        InputError: `out` is a directory, is an input, is locked, or exists and `overwrite` is false.
    """
    if out.is_dir():
        raise InputError(f"{option} must be a file, but {out} is a directory. Add a file name.")
    staging_directory = out.with_name(STAGING_PREFIX + hashlib.sha256(os.fsencode(out.name)).hexdigest()[:12])
    with lock_directory(out.parent, staging_directory.name, out, option):
        _publish_result(staging_directory)
        if out.exists() and not overwrite:
            raise InputError(f"{out} exists. Choose another {option}, or add --overwrite.")
        with _stage_entries(staging_directory, [out.name], inputs, option) as pending_directory:
            yield pending_directory / out.name


def read_interrupted_settings(out: Path) -> dict[str, Any]:
    """Return the settings of the unfinished job in the directory `out`, or `{}` if there is none."""
    return _read_settings(out / STAGING_DIRECTORY / "work")


def prepare_checkpoint_directory(pending_directory: Path, settings: dict[str, Any], overwrite: bool) -> Path:
    """Create or reuse a checkpoint directory, which survives an interruption.

    Args:
        pending_directory: The directory that `stage_output_directory` yielded.
        settings: JSON-serialisable settings. Checkpoints are reused only if these are unchanged.
        overwrite: Whether to discard checkpoints that were written with other settings.

    Returns:
        The absolute path of the checkpoint directory.

    Raises:
        InputError: Checkpoints with other settings exist, and `overwrite` is false.
    """
    checkpoint_directory, settings = pending_directory.with_name("work"), json.loads(json.dumps(settings))
    if changed := find_changed_settings(_read_settings(checkpoint_directory), settings):
        if _has_checkpoint(checkpoint_directory) and not overwrite:
            raise InputError(
                f"{pending_directory.parents[1]} contains an unfinished run with other settings "
                f"({', '.join(changed)}). Use the original settings to resume, choose another --out, "
                "or add --overwrite to start again."
            )
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    checkpoint_directory.mkdir(exist_ok=True)
    write_json(settings, checkpoint_directory / SETTINGS_FILE)
    return checkpoint_directory.absolute()


def find_changed_settings(previous: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """Return the keys, except `NOTES`, whose values differ between `previous` and `current`."""
    return [name for name in previous | current if name != NOTES and previous.get(name) != current.get(name)]


def _read_settings(checkpoint_directory: Path) -> dict[str, Any]:
    try:
        return json.loads((checkpoint_directory / SETTINGS_FILE).read_bytes())
    except OSError, ValueError:
        return {}


def _has_checkpoint(checkpoint_directory: Path) -> bool:
    return any(
        path.name in ("checkpoint", "progress.json") or path.suffix == ".record"
        for path in checkpoint_directory.rglob("*")
    )


@contextmanager
def _stage_entries(
    staging_directory: Path, names: Sequence[str], inputs: Iterable[str | Path], option: str
) -> Iterator[Path]:
    _check_inputs_preserved([staging_directory.with_name(name) for name in names], inputs, option)
    pending_directory = staging_directory.absolute() / "new"
    shutil.rmtree(pending_directory, ignore_errors=True)
    try:
        pending_directory.mkdir(parents=True)
        with explain_full_disk(staging_directory.parent):
            yield pending_directory
            written_names = [name for name in names if (pending_directory / name).exists()]
            write_json(written_names, staging_directory / "written.json")
            write_json(list(names), staging_directory / "names.json")
        pending_directory.rename(staging_directory / "ready")
    finally:
        shutil.rmtree(pending_directory, ignore_errors=True)
        _publish_result(staging_directory)
        if not _has_checkpoint(staging_directory / "work"):
            shutil.rmtree(staging_directory, ignore_errors=True)


def _publish_result(staging_directory: Path) -> None:
    """Move a complete result into the output directory. If interrupted, the next job there finishes it."""
    ready_directory, replaced_directory = staging_directory / "ready", staging_directory / "old"
    if not ready_directory.is_dir():
        return
    names, written = (
        json.loads((staging_directory / f"{name}.json").read_bytes()) for name in ("names", "written")
    )
    names = [name for name in names if (ready_directory / name).exists() or name not in written]
    replaced_directory.mkdir(exist_ok=True)
    # The last name marks a finished result, so it is removed first and published last.
    for name in names[::-1]:
        if os.path.lexists(staging_directory.with_name(name)):
            staging_directory.with_name(name).replace(replaced_directory / name)
    for name in names:
        if (ready_directory / name).exists():
            (ready_directory / name).rename(staging_directory.with_name(name))
    ready_directory.rmdir()
    shutil.rmtree(staging_directory, ignore_errors=True)


def _check_inputs_preserved(targets: list[Path], inputs: Iterable[str | Path], option: str) -> None:
    replaced = tuple(_resolve_as_prefix(target) for target in targets if target.exists())
    for source in inputs if replaced else ():
        if _resolve_as_prefix(source).startswith(replaced):
            raise InputError(f"{option} would replace {source}, which is an input. Choose another {option}.")


def _resolve_as_prefix(path: str | Path) -> str:
    """Return the real path with a trailing separator, so that `startswith` tests containment.

    `Path.parents` is three times slower.
    """
    return os.path.normcase(os.path.realpath(path)).rstrip(os.sep) + os.sep
