"""`demo`: a complete run on synthetic lesions, with no data to download."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from lesionlab.commands.train import train
from lesionlab.datasets.synthetic import SYNTHETIC_TABLE, write_synthetic_dataset
from lesionlab.options import MethodOptions, RunOptions, partition_options
from lesionlab.runtime.output_directory import stage_output_directory
from lesionlab.runtime.progress import log

if TYPE_CHECKING:
    from lesionlab.pipeline.result import Result

LESION_COUNT = 600
DEFAULT_MINUTES = 1.5


class DemoOptions(RunOptions, MethodOptions, total=False):
    """The options of `train` that do not concern reading data."""


def demo(*, out: str | Path, overwrite: bool = False, **options: Unpack[DemoOptions]) -> Result:
    """Generate synthetic lesions in `out/data`, train on them into `out/run`, and return that run.

    `overwrite` replaces an earlier demo in `out`. `options` and the errors are those of `train`.
    """
    out = Path(out)
    (train_options,) = partition_options(options, DemoOptions)
    if "epochs" not in train_options:
        train_options.setdefault("minutes", DEFAULT_MINUTES)
    with stage_output_directory(
        out, ("data", "run"), overwrite, marker=f"data/{SYNTHETIC_TABLE}"
    ) as directory:
        log.info("Generating %d synthetic lesions.", LESION_COUNT)
        write_synthetic_dataset(directory / "data", LESION_COUNT, seed=0)
        result = train(directory / "data", out=directory / "run", folds=1, **train_options)
        return replace(result, out=out / "run")
