"""Measure time and private memory at 10,000 and 100,000 images, and for a million-row table. Linux only.

python benchmarks/scale.py DATA WORK [STEP...]

The images are blends of two flipped or rotated 320 x 240 crops from HAM10000, and are cached in WORK.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.runtime.parallel import map_in_threads

IMAGE_COUNTS, TABLE_ROW_COUNT = (10_000, 100_000), 1_000_000
STEPS = {
    "audit": "audit DATA --out OUT",
    "epoch": "train DATA --prefer speed --size 64 --epochs 1 --out OUT",
    "minutes": "train DATA --minutes 2 --out OUT",
    "predict": "predict DATA --out OUT.csv",
    "evaluate": "evaluate DATA --out OUT",
}
TABLE_SCRIPT = """
import sys
from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.readers.reader import read_dataset
from lesionlab.datasets.splits import assign_splits

table = read_dataset(sys.argv[1]).table
labels, given = (table[name].to_numpy(object) for name in ("label", "part"))
assert len(assign_splits(labels, assign_groups(table), given, (0.8, 0.1, 0.1), 0).splits) == int(sys.argv[2])
"""


def write_table(directory, labels):
    rng, count = np.random.default_rng(0), len(labels)
    table = {
        "isic_id": [f"X_{row:07d}" for row in range(count)],
        "diagnosis": labels,
        "patient_id": [f"P{number}" for number in rng.integers(count // 8, size=count)],
        "lesion_id": [f"L{row}" for row in range(count)],
        "age_approx": 5 * rng.integers(4, 18, count),
        "sex": rng.choice(["male", "female"], count),
        "anatom_site_general": rng.choice(["head/neck", "anterior torso", "lower extremity"], count),
    }
    pd.DataFrame(table).to_csv(directory / "labels.csv", index=False)


def write_images(ham_table, directory, count):
    rng = np.random.default_rng(0)
    source_rows = rng.integers(len(ham_table), size=count)
    rows_by_label = ham_table.groupby("label").indices
    labels, paths = ham_table["label"].to_numpy(), ham_table["path"].to_numpy()

    def write_image(row):
        rng = np.random.default_rng(row)
        crops = []
        for source in (source_rows[row], rng.choice(rows_by_label[labels[source_rows[row]]])):
            image = Image.open(paths[source]).transpose(int(rng.choice([0, 1, 3])))
            left, top = rng.integers([image.width - 320, image.height - 240]).tolist()
            crops.append(image.crop((left, top, left + 320, top + 240)))
        Image.blend(*crops, 0.5).save(directory / f"X_{row:07d}.jpg", quality=85)

    directory.mkdir(parents=True, exist_ok=True)
    list(map_in_threads(write_image, range(count)))
    write_table(directory, labels[source_rows])


def measure_command(title, *arguments):
    started, peak_bytes = time.monotonic(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak_bytes = max(peak_bytes, memory.rss - memory.shared)
        time.sleep(0.05)
    assert process.returncode == 0
    print(f"{title:<24}{time.monotonic() - started:7.1f} s{peak_bytes / 2**30:6.2f} GiB", flush=True)


def main(data, work_directory, *steps):
    work_directory, steps = Path(work_directory), steps or [*STEPS, "table"]
    os.environ["LESIONLAB_CACHE"] = str(work_directory / "cache")
    ham_table = read_dataset(Path(data) / "ham10000").table
    for count in IMAGE_COUNTS:
        directory = work_directory / str(count)
        for step in (step for step in steps if step in STEPS):
            if not (directory / "labels.csv").exists():
                write_images(ham_table, directory, count)
            out = work_directory / f"{step}-{count}"
            substitutions = {"DATA": directory, "OUT": out, "OUT.csv": f"{out}.csv"}
            arguments = [substitutions.get(token, token) for token in STEPS[step].split()]
            measure_command(f"{step}, {count:,}", "-m", "lesionlab", *arguments, "--overwrite")
            subprocess.run([sys.executable, "-m", "lesionlab", "cache", "--clear"], capture_output=True)
    if "table" in steps:
        directory = work_directory / "table"
        if not (directory / "labels.csv").exists():
            directory.mkdir(parents=True, exist_ok=True)
            for row in range(TABLE_ROW_COUNT):
                (directory / f"X_{row:07d}.jpg").touch()
            write_table(directory, np.resize(ham_table["label"], TABLE_ROW_COUNT))
        measure_command(f"table, {TABLE_ROW_COUNT:,}", "-c", TABLE_SCRIPT, directory, TABLE_ROW_COUNT)


if __name__ == "__main__":
    main(*sys.argv[1:])
