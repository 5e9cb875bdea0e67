"""The classification head: from the members' outputs and the metadata to one score per class.

A fitted head is an ONNX model, which `model.head_conversion` builds from scikit-learn estimators.
Any other head is the mean of the members' logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from lesionlab.model.calibration import compute_softmax
from lesionlab.model.manifest import HeadLayout, create_damaged_error
from lesionlab.model.member import MemberOutputs
from lesionlab.model.metadata import Metadata, encode_metadata
from lesionlab.runtime.parallel import get_thread_count

HEAD_FILE = "head.onnx"
LEGACY_HEAD_FILE = "head.skops"
"""The estimators of formats 1 to 3."""
INPUT_NAME, SCORES, LEARNER_SCORES = "inputs", "scores", "learner_scores"
"""The tensor names in `HEAD_FILE`."""
MAX_BATCH_SIZE = 256
"""Images per ONNX Runtime call, which bounds the size of a kernel matrix."""

Estimator = Any


class HeadSession:
    """The ONNX model of a head's fitted estimators, ready to run. It can be pickled."""

    def __init__(self, content: bytes) -> None:
        """Load the serialised ONNX model `content`. ONNX Runtime raises its own errors if it is invalid."""
        self.content = content
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = get_thread_count(), 4
        # Idle threads would otherwise take CPU time from the members.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return HeadSession, (self.content,)

    def compute_output(self, inputs: np.ndarray, name: str = SCORES) -> np.ndarray:
        """Compute the output `name` for (n_images, n_columns) `inputs`.

        Raises:
            ValueError: `inputs` or `name` does not match the model, or the model is corrupt.
        """
        batches = np.split(inputs, range(MAX_BATCH_SIZE, len(inputs), MAX_BATCH_SIZE))
        try:
            results = [self._session.run([name], {INPUT_NAME: batch.astype(float)})[0] for batch in batches]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ValueError(f"ONNX Runtime cannot run the head: {error}") from error
        return np.concatenate(results)


@dataclass
class Head:
    """A head's layout and, if `layout.fitted`, the session that runs its estimators."""

    layout: HeadLayout
    class_count: int
    session: HeadSession | None = field(default=None, repr=False)

    def build_inputs(self, outputs: Sequence[MemberOutputs], metadata: Metadata) -> list[np.ndarray]:
        """Return one block of columns per member in `outputs`, then one for `metadata` if it is used."""
        if self.layout.reads == "features":
            blocks = [output.features for output in outputs]
        else:
            blocks = [output.logits for output in outputs]
            if self.layout.reads == "probabilities":
                blocks = [compute_softmax(block) for block in blocks]
            if self.layout.fitted:
                blocks = [_drop_redundant_column(block) for block in blocks]
        return [*blocks, encode_metadata(metadata, self.layout.metadata)] if self.layout.metadata else blocks

    def compute_scores(self, outputs: Sequence[MemberOutputs], metadata: Metadata) -> np.ndarray:
        """Return uncalibrated (n_images, n_classes) scores for the members' `outputs` and `metadata`.

        Raises:
            ValueError: The shapes of `outputs` do not match the head.
        """
        blocks = self.build_inputs(outputs, metadata)
        return self.session.compute_output(np.hstack(blocks)) if self.session else np.mean(blocks, axis=0)

    def save_estimators(self, directory: Path) -> None:
        """Write a fitted head to `head.onnx` in `directory`, replacing any `head.skops` there."""
        if self.session:
            (directory / HEAD_FILE).write_bytes(self.session.content)
            (directory / LEGACY_HEAD_FILE).unlink(missing_ok=True)

    @staticmethod
    def load_estimators(layout: HeadLayout, class_count: int, directory: Path) -> Head:
        """Load a head. The `head.skops` of formats 1 to 3 is converted in memory.

        Args:
            layout: The head's entry in the manifest.
            class_count: Number of classes.
            directory: The model directory.

        Returns:
            The head, without a session unless `layout.fitted`.

        Raises:
            InputError: The head's file is missing or corrupt, or contains an unknown estimator.
        """
        if not layout.fitted:
            return Head(layout, class_count)
        is_legacy = not (directory / HEAD_FILE).exists() and (directory / LEGACY_HEAD_FILE).exists()
        path = directory / (LEGACY_HEAD_FILE if is_legacy else HEAD_FILE)
        try:
            content = path.read_bytes()
            session = HeadSession(_convert_legacy_head(content, class_count) if is_legacy else content)
        except (
            Exception
        ) as error:  # The errors of ONNX Runtime and the archive's parsers share no base class.
            raise create_damaged_error(path, str(error).partition("\n")[0]) from error
        return Head(layout, class_count, session)


def _convert_legacy_head(content: bytes, class_count: int) -> bytes:
    # Imported here because current models load without the `onnx` package, which is slow to import.
    from lesionlab.model.head_conversion import convert_estimators
    from lesionlab.model.skops_archive import read_skops_archive

    return convert_estimators(class_count, **read_skops_archive(content))


def _drop_redundant_column(block: np.ndarray) -> np.ndarray:
    """With two classes, keep only the second column, which determines the first."""
    return block[:, 1:] if block.shape[1] == 2 else block
