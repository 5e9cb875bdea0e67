"""Prediction for cases on all cores, with dynamic batching of queued requests."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np

from lesionlab.model import prediction_rows
from lesionlab.model.decision import DecisionRule
from lesionlab.model.ensemble import Ensemble, PredictionBatch
from lesionlab.model.lesion_rows import LesionBatch
from lesionlab.model.member import CHUNK_SIZE
from lesionlab.model.metadata import Metadata
from lesionlab.runtime.parallel import get_thread_count
from lesionlab.server.cases import Case, CaseResult, Row


class Scorer:
    """Runs a model in worker threads, so that the event loop is never blocked."""

    def __init__(self, model: Ensemble) -> None:
        self._model = model
        self._queue: SimpleQueue[tuple[Case, Future[CaseResult]]] = SimpleQueue()
        self._pool = ThreadPoolExecutor(get_thread_count())

    async def score_case(self, case: Case) -> CaseResult:
        """Score one image as `predict` does, or several as `predict --per-lesion` does."""
        if len(case.files) > 1:
            return await asyncio.wrap_future(self._pool.submit(self._score_lesion, case))
        future: Future[CaseResult] = Future()
        self._queue.put((case, future))
        self._pool.submit(self._score_queued_images)
        return await asyncio.wrap_future(future)

    def _score_queued_images(self) -> None:
        pending: list[tuple[Case, Future[CaseResult]]] = []
        with suppress(Empty):
            while len(pending) < CHUNK_SIZE:
                case, future = self._queue.get_nowait()
                if future.set_running_or_notify_cancel():
                    pending.append((case, future))
        if not pending:
            return
        try:
            _, rows = self._predict_images([case for case, _ in pending])
        except Exception as error:  # An unresolved future would leave its request hanging.
            for _, future in pending:
                future.set_exception(error)
            return
        for row, (_, future) in zip(rows, pending, strict=True):
            future.set_result(CaseResult(row, self._model.manifest.flag_threshold, [row]))

    def _score_lesion(self, case: Case) -> CaseResult:
        batch, image_rows = self._predict_images([case])
        lesion = self._model.fuse_lesions(batch, case.metadata, [""] * len(case.files), case.image_types)
        rule = self._model.manifest.lesion_rule
        (row,) = self._build_rows(lesion.list_images([file.name for file in case.files]), lesion, rule)
        return CaseResult(row, rule.threshold, image_rows)

    def _predict_images(self, cases: Sequence[Case]) -> tuple[PredictionBatch, list[Row]]:
        names, contents = zip(*(file for case in cases for file in case.files), strict=True)
        metadata = Metadata(*map(np.concatenate, zip(*(case.metadata for case in cases), strict=True)))
        batch = self._model.predict_batch(contents, metadata)
        return batch, self._build_rows(names, batch, self._model.manifest.decision_rule)

    def _build_rows(
        self, names: Sequence[str], batch: PredictionBatch | LesionBatch, rule: DecisionRule
    ) -> list[Row]:
        label_space = self._model.manifest.label_space
        header = prediction_rows.build_header(label_space)
        rows = prediction_rows.build_rows(label_space, rule, names, batch.statuses, batch.probabilities)
        return [dict(zip(header, row, strict=True)) for row in rows]
