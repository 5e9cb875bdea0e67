"""The `export` command, which writes a model as one ONNX file after verifying it against `predict`."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lesionlab.datasets.synthetic import APPEARANCES, draw_lesion
from lesionlab.errors import InputError
from lesionlab.exporting.inputs import name_graph_inputs
from lesionlab.exporting.model_graph import build_model_graph
from lesionlab.model.ensemble import Ensemble, ModelPath
from lesionlab.model.member import open_session
from lesionlab.model.metadata import SEXES, Metadata
from lesionlab.runtime.output_directory import stage_output_file

TOLERANCE = 0.02
VERIFICATION_IMAGE_SIZES = ((600, 450), (450, 600), (1024, 768), (201, 157), (48, 40), (320, 320))


@dataclass(frozen=True)
class Export:
    """The result of `export`."""

    out: Path
    difference: float
    """The largest absolute difference from `predict`'s probabilities, on synthetic lesions."""

    def summary(self) -> str:
        """Return the text that the command line prints."""
        megabytes = self.out.stat().st_size / 1e6
        return (
            f"Wrote {self.out} ({megabytes:.1f} MB). Largest difference from predict: {self.difference:.4f}."
        )


def export(
    *,
    out: str | Path,
    model: ModelPath = None,
    prevalence: float | None = None,
    sensitivity: float | None = None,
    threshold: float | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model's resizing, members, head, calibration and decision rule as one ONNX file.

    Args:
        out: The file to write.
        model: A run, a run directory or its `model/`. None uses the starter model.
        prevalence: Malignant fraction to adjust the probabilities to.
        sensitivity: Resets the decision threshold for this target, from the model's validation scores.
        threshold: The lowest `p_malignant` that is flagged.
        overwrite: Whether an existing `out` may be replaced.

    Returns:
        The file's path and its largest difference from `predict`.

    Raises:
        InputError: The model is damaged, a probability differs from `predict`'s
            by more than `TOLERANCE`, an option is invalid, or `out` exists and `overwrite` is false.
    """
    ensemble = Ensemble(
        model, prevalence=prevalence, reject_ood=False, sensitivity=sensitivity, threshold=threshold
    )
    with stage_output_file(Path(out), overwrite, ensemble.directory.iterdir()) as staging_path:
        staging_path.write_bytes(build_model_graph(ensemble).SerializeToString())
        difference = _measure_max_difference(ensemble, staging_path)
        if not difference <= TOLERANCE:
            raise InputError(
                f"The export of {ensemble.directory} differs from predict by {difference:.3f}, above the "
                f"tolerance of {TOLERANCE}, so nothing was written. Use predict or serve with this model."
            )
    return Export(Path(out), difference)


def _measure_max_difference(model: Ensemble, path: Path) -> float:
    session, rng, differences = open_session(path), np.random.default_rng(0), []
    sites = ["", *model.manifest.sites]
    for index, size in enumerate(VERIFICATION_IMAGE_SIZES * 2):
        file = io.BytesIO()
        draw_lesion(rng.choice(list(APPEARANCES)), rng, size=size).save(file, "PNG", compress_level=0)
        inputs, metadata = {"image": np.asarray(Image.open(file))}, Metadata.create_unknown(1)
        if model.manifest.reads_attributes and index % 2:
            metadata = Metadata(
                rng.uniform(5, 95, 1).astype(np.float32), rng.choice(SEXES, 1), rng.choice(sites, 1)
            )
            inputs |= {"age": metadata.age, "sex": metadata.sex, "site": metadata.site}
        for name, column in name_graph_inputs(model.manifest).items():
            if column.feature_count and index % 3:
                inputs[name] = (
                    rng.choice(column.categories, 1)
                    if column.kind == "categorical"
                    else rng.normal(column.mean, 2 * column.spread, 1).astype(np.float32)
                )
                metadata.inputs[0][column.name] = str(inputs[name][0])
        expected = model.predict_batch([file.getvalue()], metadata).probabilities[0]
        differences.append(np.abs(session.run(["probabilities"], inputs)[0] - expected).max())
    return float(np.max(differences))
