import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lesionlab.errors import InputError
from lesionlab.runtime.output_directory import stage_output_directory

NAMES = ("model", "done")


def write_result(out, text, overwrite, fail=False):
    with stage_output_directory(out, NAMES, overwrite) as staging_directory:
        (staging_directory / "model").mkdir()
        (staging_directory / "model" / text).touch()
        if fail:
            raise KeyboardInterrupt
        (staging_directory / "done").write_text(text)


def list_contents(out):
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*"))


def test_overwrite_replaces_only_result_files_and_only_on_success(tmp_path):
    write_result(tmp_path, "first", overwrite=False)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="--overwrite"):
        write_result(tmp_path, "second", overwrite=False)
    with pytest.raises(KeyboardInterrupt):
        write_result(tmp_path, "second", overwrite=True, fail=True)
    assert list_contents(tmp_path) == ["done", "model", "model/first", "notes.txt"]
    write_result(tmp_path, "second", overwrite=True)
    assert list_contents(tmp_path) == ["done", "model", "model/second", "notes.txt"]


@pytest.mark.parametrize("move_count", range(1, 5))
def test_interrupted_replacement_is_completed_by_the_next_job(move_count, tmp_path, monkeypatch):
    write_result(tmp_path, "first", overwrite=False)
    countdown = iter(range(move_count + 1, -99, -1))

    def inject_interrupt(move):
        def move_or_interrupt(source, target):
            if not source.name.endswith("draft") and next(countdown) <= 1:
                raise KeyboardInterrupt
            return move(source, target)

        return move_or_interrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in ("rename", "replace"):
            patch.setattr(Path, name, inject_interrupt(getattr(Path, name)))
        write_result(tmp_path, "second", overwrite=True)
    assert not (tmp_path / "done").exists() or (tmp_path / "model" / (tmp_path / "done").read_text()).exists()
    with pytest.raises(InputError, match="not empty"):
        write_result(tmp_path, "third", overwrite=False)
    assert list_contents(tmp_path) == ["done", "model", "model/second"]


def test_output_directory_is_locked_against_a_second_job(tmp_path):
    with (
        stage_output_directory(tmp_path, NAMES, False) as staging_directory,
        ThreadPoolExecutor() as executor,
    ):
        (staging_directory / "done").touch()
        with pytest.raises(InputError, match="Another job"):
            executor.submit(write_result, tmp_path, "second", True).result()
    assert list_contents(tmp_path) == ["done"]


def test_user_directory_with_an_output_name_is_never_replaced(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "thesis.txt").touch()
    with pytest.raises(InputError, match="not from an earlier result"):
        write_result(tmp_path, "first", overwrite=True)
    assert list_contents(tmp_path) == ["model", "model/thesis.txt"]


def test_full_disk_error_names_the_directory(tmp_path):
    with (
        pytest.raises(OSError, match="Free some space") as raised,
        stage_output_directory(tmp_path, NAMES, False),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert raised.value.filename == str(tmp_path)


def test_errors_name_the_given_option(tmp_path):
    (file := tmp_path / "file").touch()
    for out, names in ((file, NAMES), (file / "below", NAMES), (tmp_path, ["file"])):
        with (
            pytest.raises(InputError, match="another --explain"),
            stage_output_directory(out, names, True, [file], option="--explain"),
        ):
            pass
