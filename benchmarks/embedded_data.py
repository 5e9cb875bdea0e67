"""Embedded data sets for the benchmarks of similar cases, label issues and selection, with a cache."""

import argparse
import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from lesionlab.datasets.groups import assign_groups
from lesionlab.model.ensemble import Ensemble
from lesionlab.model.metadata import Metadata
from lesionlab.pipeline.cohort import build_cohort, load_dataset
from lesionlab.pipeline.overlap import find_model_overlap

IMAGENET_PREFIX, IMAGENET_SIZE = "imagenet:", 224
IMAGENET_MODEL = IMAGENET_PREFIX + "mobilenetv3_large_100.ra_in1k"


def create_parser(description, default_model="starter"):
    """Return a parser with the arguments that these benchmarks share."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument(
        "--model", default=default_model, help=f"a run, starter, or {IMAGENET_PREFIX}TIMM_NAME"
    )
    parser.add_argument("--cache", type=Path, required=True, help="directory of the embeddings")
    parser.add_argument("--max-images", type=int, help="sample whole groups up to this many images")
    parser.add_argument("--where", help="keep rows with COLUMN=VALUE")
    return parser


def load_embedded_data(data, models, arguments):
    """Return a (table, embeddings, probabilities) for each of `models`, without the groups that it has seen.

    The table has `image`, `label`, `group` and `malignant`. An ImageNet network has no probabilities.
    """
    ensembles = [
        None if name.startswith(IMAGENET_PREFIX) else Ensemble(name, reject_ood=False) for name in models
    ]
    paths = []
    for name, ensemble in zip(models, ensembles, strict=True):
        key = [
            str(data.resolve()),
            arguments.max_images,
            arguments.where,
            ensemble.model_id if ensemble else name,
        ]
        paths.append(
            arguments.cache / f"{data.name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.npz"
        )
    missing = [entry for entry in zip(models, ensembles, paths, strict=True) if not entry[2].exists()]
    if missing:
        sizes = {
            size for _, ensemble, _ in missing for size in (ensemble.sizes if ensemble else [IMAGENET_SIZE])
        }
        cohort = build_cohort(_sample_dataset(data, arguments), data.name, sorted(sizes))
        arguments.cache.mkdir(parents=True, exist_ok=True)
        for name, ensemble, path in missing:
            np.savez(path, **_embed_cohort(cohort, name, ensemble))
    return [_read_arrays(path) for path in paths]


def _sample_dataset(data, arguments):
    dataset = load_dataset(data, {"where": arguments.where})
    groups = pd.factorize(assign_groups(dataset.table))[0]
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    kept = order[np.bincount(groups)[order].cumsum() <= (arguments.max_images or len(groups))]
    return dataset.exclude_rows(~np.isin(groups, kept), "not sampled")


def _embed_cohort(cohort, name, ensemble):
    is_overlapping = find_model_overlap([ensemble.directory] if ensemble else [], cohort, False).overlapping
    rows, images = np.flatnonzero(cohort.scan.readable & ~is_overlapping), cohort.scan.images
    if not len(rows):
        raise SystemExit(f"{name} has seen every image of {cohort.name}.")
    if ensemble:
        outputs = [
            member.compute_row_outputs(images[member.architecture.size], rows) for member in ensemble.members
        ]
        embeddings = np.hstack([output.features for output in outputs])
        probabilities = ensemble.predict_from_outputs(outputs, Metadata.create_unknown(len(rows)))[1]
    else:
        embeddings = _embed_with_timm(name.removeprefix(IMAGENET_PREFIX), images[IMAGENET_SIZE], rows)
        probabilities = np.zeros((len(rows), 0))
    return {
        "image": cohort.dataset.table["image"].to_numpy(str)[rows],
        "label": cohort.labels.astype(str)[rows],
        "group": cohort.groups.astype(str)[rows],
        "malignant": np.isin(cohort.labels, cohort.dataset.malignant or ())[rows],
        "embeddings": embeddings,
        "probabilities": probabilities,
    }


def _embed_with_timm(name, images, rows):
    import timm
    import torch

    network = (
        timm.create_model(name, pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)
    )
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.inference_mode():
        batches = (torch.from_numpy(images[chunk]) for chunk in np.array_split(rows, max(len(rows) // 8, 1)))
        return torch.cat(
            [network(((batch / 255 - mean) / std).permute(0, 3, 1, 2)) for batch in batches]
        ).numpy()


def _read_arrays(path):
    with np.load(path) as arrays:
        table = pd.DataFrame({name: arrays[name] for name in ("image", "label", "group", "malignant")})
        return table, arrays["embeddings"], arrays["probabilities"]
