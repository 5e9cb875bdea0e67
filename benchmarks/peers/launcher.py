"""Starting a system's script in that system's environment."""

import os
import subprocess
from pathlib import Path

MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
"""lesionlab sets these itself in training. Without them, page faults take over half of a peer's time."""


def run_script(system, interpreter, log_directory, *arguments):
    """Run the script of `system` with `interpreter`. `harness` describes the `arguments`."""
    name = system.partition("-")[0]
    command = [interpreter, Path(__file__).with_name(f"with_{name}.py"), *map(str, arguments)]
    environment = os.environ | ({} if name == "lesionlab" else MALLOC_ENVIRONMENT)
    # Importing lesionlab set this. The peers run with OpenMP's default.
    environment.pop("GOMP_SPINCOUNT", None)
    with (log_directory / f"{system}.log").open("a") as log:
        subprocess.run(command, check=True, stdout=log, stderr=log, env=environment)


def link_images(directory, files, copies=1):
    directory.mkdir(parents=True, exist_ok=True)
    for copy in range(copies):
        for file in map(Path, files):
            link = directory / (f"{copy}-{file.name}" if copy else file.name)
            link.unlink(missing_ok=True)
            link.symlink_to(file)
    return directory
