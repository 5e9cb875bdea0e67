"""Real processes, interrupted at seeded times by SIGKILL or SIGINT, or by a file size limit."""

import multiprocessing
import os
import random
import shutil
import signal
import time
from contextlib import suppress
from typing import NamedTuple

import pytest


class Job(NamedTuple):
    command: str
    previous_flags: str | None
    """Flags that give a different result, which the job overwrites. None for no previous result."""
    result_files: list[str]
    """The first marks a finished result."""
    signal_count: int


TINY_FLAGS = "--backbone test_resnet --size 32 --no-pretrained --epochs 6 --split 60/20/20 --no-images"
JOBS = {
    "train": Job(
        f"train SMALL_DATA --out OUT {TINY_FLAGS}",
        "--seed 1",
        ["metrics.json", "predictions.csv", "split.csv", "model/seen.safetensors", "model/test_resnet.onnx"],
        26,
    ),
    "predict": Job("predict DATA --model MODEL --out OUT/rows.csv", "--views 1", ["rows.csv"], 12),
    "benchmark": Job(
        f"benchmark SMALL_DATA --methods finetune --repeats 2 --out OUT {TINY_FLAGS}",
        None,
        [f"runs/finetune/repeat-2/{name}" for name in ("metrics.json", "predictions.csv")],
        12,
    ),
}
FILE_SIZE_LIMITS = (2_000, 20_000, 200_000, 2_000_000, 4_000_000)
TIMEOUT_SECONDS = 120
CHILD_SCRIPT = """
import gc, os, resource, sys
import torch
from matplotlib.figure import Figure
from lesionlab.cli import main
from lesionlab.model import ensemble
from lesionlab.training import checkpoint

gc.freeze()  # A full collection would copy the forked memory.
torch.set_num_threads(1)
# Plots are rendered in memory, so a signal there tests no write. They are a quarter of the time.
Figure.savefig = lambda *_, **__: None
checkpoint.INTERVAL_SECONDS, ensemble.HEAD_BATCH_SIZE = 0.05, 16
os.environ["LESIONLAB_CACHE"], sys.argv = cache_directory, ["lesionlab", *arguments]
os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
if max_file_bytes:
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
main()
"""


@pytest.fixture(scope="module")
def process_context():
    """A fork server with the libraries imported, so that signals arrive during the work itself."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["lesionlab.commands.benchmark", "lesionlab.commands.predict", "lesionlab.cli"]
    )
    return context


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_interruption_leaves_no_partial_result_and_keeps_the_previous_one(
    job, process_context, lesions, other_lesions, run, tmp_path
):
    rng, cache_directory, log_path = random.Random(0), tmp_path / "cache", tmp_path / "log"
    previous, expected, out = (tmp_path / name for name in ("previous", "expected", "out"))
    overwrite_flag = "--overwrite" if job.previous_flags else ""

    def start_process(directory, flags="", max_file_bytes=0):
        paths = {"DATA": lesions, "SMALL_DATA": other_lesions, "MODEL": run.out}
        paths |= {"OUT": directory, "OUT/rows.csv": directory / "rows.csv"}
        variables = {
            "arguments": [str(paths.get(token, token)) for token in f"{job.command} {flags}".split()],
            "max_file_bytes": max_file_bytes,
            "cache_directory": str(cache_directory),
            "log_path": log_path,
        }
        process = process_context.Process(target=exec, args=(CHILD_SCRIPT, variables))
        process.start()
        return process

    def wait_for_success(process):
        process.join(TIMEOUT_SECONDS)
        assert process.exitcode == 0, log_path.read_text()

    def read_result(directory):
        """Return None for an unfinished result. `metrics.json` has timings, so only its presence counts."""
        if not (directory / job.result_files[0]).exists():
            return None
        return [(directory / name).read_bytes() for name in job.result_files[1:] or job.result_files]

    def reset_output():
        for directory in (out, cache_directory):
            shutil.rmtree(directory, ignore_errors=True)
        if job.previous_flags:
            shutil.copytree(previous, out)

    def check_output():
        if job.previous_flags and read_result(out) is None:
            # Interrupted between two renames, with both results complete on disk.
            assert list(out.glob(".lesionlab-*/ready"))
        else:
            assert read_result(out) in (read_result(expected), previous_result)

    # The first process also starts the fork server, which must not count in `run_seconds`.
    wait_for_success(start_process(previous, job.previous_flags or ""))
    previous_result = read_result(previous) if job.previous_flags else None
    shutil.rmtree(cache_directory, ignore_errors=True)
    start_time = time.monotonic()
    wait_for_success(start_process(expected))
    run_seconds = time.monotonic() - start_time

    reset_output()
    for max_file_bytes in FILE_SIZE_LIMITS:
        process = start_process(out, overwrite_flag, max_file_bytes)
        process.join(TIMEOUT_SECONDS)
        assert process.exitcode in (0, 2) and "Traceback" not in log_path.read_text(), log_path.read_text()
        check_output()
    reset_output()
    signal_count = 0
    while signal_count < job.signal_count:
        process = start_process(out, overwrite_flag)
        process.join(rng.uniform(0.05, 0.8) * run_seconds)
        if process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(process.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            process.join(TIMEOUT_SECONDS)
            signal_count += 1
            check_output()
        else:
            wait_for_success(process)
            assert read_result(out) == read_result(expected)
            reset_output()
    wait_for_success(start_process(out, overwrite_flag))
    assert read_result(out) == read_result(expected)
