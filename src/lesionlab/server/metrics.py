"""The Prometheus metrics: traffic, and the model's outputs beside their values in validation."""

import math
from collections import deque
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.utils import floatToGoString

from lesionlab.model.manifest import Manifest
from lesionlab.model.prediction_rows import OK, P_MALIGNANT
from lesionlab.model.validation_scores import compute_expected_fraction
from lesionlab.server.cases import Row

RISK_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
WINDOW_SIZE = 200
"""The rates cover this many of the latest images, since a time window would be empty in a small clinic."""


class ServerMetrics:
    """The metrics of one server, in `registry`. It is used only on the event loop."""

    def __init__(self, manifest: Manifest, model_id: str, get_load: Callable[[], float]) -> None:
        """Register the metrics of the model `manifest`. `get_load` returns the current load."""
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._request_counter = Counter(
            "lesionlab_requests", "Responses by route and status code.", ["route", "code"], registry=registry
        )
        self._latency_histogram = Histogram(
            "lesionlab_request_seconds", "Response latency in seconds.", ["route"], registry=registry
        )
        self.image_counter = Counter("lesionlab_images", "Uploads by status.", ["status"], registry=registry)
        self._create_gauge("load", "Total weight of the requests in progress.").set_function(get_load)
        self._create_gauge("model_info", "The served model.", "model_id").labels(model_id).set(1)

        self._rejections: deque[bool] = deque(maxlen=WINDOW_SIZE)
        self._is_flagged: deque[bool] = deque(maxlen=WINDOW_SIZE)
        self._register_rate("rejection", "Rejected fraction of the latest readable images", self._rejections)
        scores = manifest.validation_scores
        if scores and scores.rejection_rate is not None:
            self._create_gauge("expected_rejection_rate", "Rejection rate in validation.").set(
                scores.rejection_rate
            )
        if manifest.malignant:
            self._register_screening_metrics(manifest)

    def record_response(self, route: str, status_code: int, seconds: float) -> None:
        """Count a response of `route` that had `status_code` and took `seconds`."""
        self._request_counter.labels(route, status_code).inc()
        self._latency_histogram.labels(route).observe(seconds)

    def record_case(self, image_rows: list[Row]) -> None:
        """Add the rows of a case's readable images, which are scored singly as in validation."""
        for row in image_rows:
            self._rejections.append(row["status"] != OK)
            if row.get("flagged") is not None:
                self._is_flagged.append(row["flagged"])
                self._flagged_counter.inc(row["flagged"])
                self._risk_histogram.observe(row[P_MALIGNANT])

    def _create_gauge(self, name: str, description: str, *label_names: str) -> Gauge:
        return Gauge(f"lesionlab_{name}", description, label_names, registry=self.registry)

    def _register_rate(self, name: str, description: str, window: deque[bool]) -> None:
        self._create_gauge(f"{name}_rate", f"{description}, up to {WINDOW_SIZE}.").set_function(
            lambda: sum(window) / len(window) if window else math.nan
        )
        self._create_gauge(f"{name}_window", f"Number of images in lesionlab_{name}_rate.").set_function(
            lambda: len(window)
        )

    def _register_screening_metrics(self, manifest: Manifest) -> None:
        self._register_rate("flag", "Flagged fraction of the latest accepted images", self._is_flagged)
        self._flagged_counter = Counter("lesionlab_flagged", "Flagged images.", registry=self.registry)
        self._risk_histogram = Histogram(
            "lesionlab_p_malignant", "Risks of accepted images.", buckets=RISK_BUCKETS, registry=self.registry
        )
        if (flag_rate := compute_expected_fraction(manifest, manifest.flag_threshold or 0)) is None:
            return
        self._create_gauge("expected_flag_rate", "Flag rate in validation.").set(flag_rate)
        gauge = self._create_gauge("expected_p_malignant", "Fraction of validation risks up to le.", "le")
        for bound in RISK_BUCKETS:
            fraction_above = compute_expected_fraction(manifest, math.nextafter(bound, math.inf)) or 0
            gauge.labels(floatToGoString(bound)).set(1 - fraction_above)
