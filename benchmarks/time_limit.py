"""Compare the duration of `train` with `--minutes`, while other processes take cores.

python benchmarks/time_limit.py DATA MINUTES [--busy COUNT] [--busy-from FRACTION] [TRAIN OPTION...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

BUSY_LOOP = "import sys, time\ntime.sleep(float(sys.argv[1]))\nwhile True: pass"


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data")
    parser.add_argument("minutes", type=float)
    parser.add_argument("--busy", type=int, default=0, help="The number of competing processes.")
    parser.add_argument("--busy-from", type=float, default=0, help="Their start, as a fraction of the limit.")
    arguments, train_options = parser.parse_known_args()
    limit_seconds = 60 * arguments.minutes
    with ExitStack() as stack:
        out = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        for _ in range(arguments.busy):
            command = [sys.executable, "-c", BUSY_LOOP, str(arguments.busy_from * limit_seconds)]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        command = [sys.executable, "-m", "lesionlab", "train", arguments.data, "--out", out, "--no-cache"]
        start_time = time.monotonic()
        subprocess.run([*command, "--minutes", str(arguments.minutes), *train_options], check=True)
        seconds = time.monotonic() - start_time
        for curves in json.loads((out / "curves.json").read_bytes()):
            print(f"{curves['member']}: {curves['epochs']:.2f} epochs")
    print(f"{seconds:.1f} s of {limit_seconds:.0f} s ({seconds / limit_seconds - 1:+.1%})")


if __name__ == "__main__":
    main()
