"""`--ray`, on a real head and worker on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import pytest

import lesionlab
from lesionlab.errors import InputError
from lesionlab.runtime.cluster import connect_cluster

ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")
RAY = Path(sys.executable).with_name("ray")
HOST = "127.0.0.2"  # Ray would swap 127.0.0.1 for the address that other machines see.


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for descendant in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                descendant.send_signal(signal.SIGKILL)
    process.wait()


@contextmanager
def start_node(*arguments):
    command = [RAY, "start", "--block", f"--node-ip-address={HOST}"]
    command += ["--num-cpus=1", "--object-store-memory=200000000", "--disable-usage-stats", *arguments]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    ) as process:
        try:
            output = "".join(takewhile(lambda line: "Ray runtime started" not in line, process.stdout))
            with pytest.raises(subprocess.TimeoutExpired):
                pytest.fail(f"Ray ended with {process.wait(0.5)}: {output}")
            yield process
        finally:
            kill_process_tree(process)


@pytest.fixture(scope="module")
def cluster():
    """The address, and the worker's process."""
    port = find_free_port()
    address = f"{HOST}:{port}"
    # Ray's socket paths must be short.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Without this file a head node asks the cloud providers' metadata addresses where it runs.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", directory)
        patch.setenv("RAY_worker_niceness", "0")
        subprocess.run([RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
        head = ("--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={directory}")
        with start_node(*head), start_node(f"--address={address}") as worker:
            yield address, worker


def test_cluster_results_equal_local_results(cluster, lesions, tmp_path):
    options = {
        "backbones": "test_resnet,test_efficientnet",
        "size": 32,
        "pretrained": False,
        "without": "stack",
    }
    options |= {"epochs": 1, "cache": False}
    local = lesionlab.train(lesions, method="attention-fusion", out=tmp_path / "local", **options)
    with connect_cluster(cluster[0]) as connection:
        remote = lesionlab.train(
            lesions, method="attention-fusion", ray=cluster[0], out=tmp_path / "remote", **options
        )
        lesionlab.benchmark(
            lesions,
            methods="metadata,attention-fusion",
            repeats=1,
            ray=cluster[0],
            out=tmp_path / "all",
            **options,
        )
        with pytest.raises(InputError, match=r"cannot access .*absent"):
            list(connection.map_items(max, 1, [2], [tmp_path / "absent"]))
    for directory in (remote.out, tmp_path / "all/runs/attention-fusion/repeat-1"):
        assert (directory / "predictions.csv").read_bytes() == (local.out / "predictions.csv").read_bytes()


def test_no_row_is_lost_when_a_worker_is_killed(cluster, run, lesions, tmp_path, monkeypatch):
    (address, worker), out = cluster, tmp_path / "remote.csv"
    monkeypatch.setattr("lesionlab.commands.predict.SHARD_SIZE", 1)
    with connect_cluster(address), ThreadPoolExecutor() as background:
        job = background.submit(lesionlab.predict, lesions, model=run, ray=address, out=out)
        while not (job.done() or list(tmp_path.glob(".*/work/progress.json"))):
            time.sleep(0.01)
        kill_process_tree(worker)
        assert not job.done()
        table = job.result().table
    expected = lesionlab.predict(lesions, model=run).table
    assert list(table["image"]) == list(expected["image"])
    assert list(table["p_mel"]) == pytest.approx(list(expected["p_mel"]), abs=1e-5)


def test_unreachable_cluster_raises_input_error(run, lesions):
    with pytest.raises(InputError, match="Cannot connect to a Ray cluster"):
        lesionlab.predict(lesions, model=run, ray=f"127.0.0.1:{find_free_port()}")
