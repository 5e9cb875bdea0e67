"""Time the commands, from the command line and from Python, on small and large inputs.

python benchmarks/speed.py DATA [RUN...]

Without a run it times `audit`.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import lesionlab


def time_call(title, function):
    started = time.perf_counter()
    function()
    print(f"{title:<60}{time.perf_counter() - started:7.2f} s", flush=True)


def run_cli(*arguments):
    subprocess.run([sys.executable, "-m", "lesionlab", *map(str, arguments)], check=True, capture_output=True)


def time_cli_and_api(command, source, description, **options):
    flags = [token for name, value in options.items() for token in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        time_call(
            f"{command}, {description}, shell",
            partial(run_cli, command, source, *flags, "--out", f"{temporary_directory}/a"),
        )
        api_function = getattr(lesionlab, command)
        time_call(
            f"{command}, {description}, Python",
            partial(api_function, source, out=f"{temporary_directory}/b", **options),
        )


def main(data, *runs):
    official = data / "isic2018-validation"
    time_call("--help, shell", partial(run_cli, "--help"))
    if not runs:
        time_cli_and_api("audit", official, "193 images of 600 x 450")
        time_cli_and_api("audit", data / "ham10000", "10,015 images of 448 x 336")
    for run in runs:
        print(run.name)
        time_cli_and_api("predict", next(official.rglob("*.jpg")), "one 600 x 450 image", model=run)
        time_cli_and_api("predict", official, "193 images of 600 x 450", model=run)
        time_cli_and_api("predict", data / "full-size", "4 images of 6000 x 4000", model=run)
        time_cli_and_api("evaluate", official, "193 images of 600 x 450", model=run)
        with tempfile.TemporaryDirectory() as temporary_directory:
            time_call(
                "export, shell",
                partial(run_cli, "export", "--model", run, "--out", f"{temporary_directory}/model.onnx"),
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
