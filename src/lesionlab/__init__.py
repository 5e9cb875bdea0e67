"""Skin-lesion classifiers with leakage-free evaluation. Each CLI command is a function of the same name."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lesionlab.errors import InputError

# Both libraries send telemetry by default, and read these variables once, at import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# The model hub's HTTP client raises OverflowError on a timeout above 2**31 ms, so cap it at 999,999 s.
if len(os.environ.get("HF_HUB_ETAG_TIMEOUT", "")) > 6:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "999999"
# torch's OpenMP threads spin 300,000 times at each barrier by default, which makes training several times
# slower if another process takes a core. A count of 10,000 slows an idle machine by a tenth. libgomp reads
# this once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")

if TYPE_CHECKING:
    from lesionlab.commands.audit import audit
    from lesionlab.commands.benchmark import benchmark
    from lesionlab.commands.cache import cache
    from lesionlab.commands.demo import demo
    from lesionlab.commands.evaluate import evaluate
    from lesionlab.commands.export import export
    from lesionlab.commands.fetch import fetch
    from lesionlab.commands.load_model import load_model
    from lesionlab.commands.predict import predict
    from lesionlab.commands.serve import serve
    from lesionlab.commands.train import train
    from lesionlab.inference.classifier import LesionClassifier

__version__ = "0.5.0"
__all__ = [
    "InputError",
    "LesionClassifier",
    "audit",
    "benchmark",
    "cache",
    "demo",
    "evaluate",
    "export",
    "fetch",
    "load_model",
    "predict",
    "serve",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import the command `name` on first use, so that `predict` does not load `train`'s dependencies."""
    if name == "LesionClassifier":
        return import_module("lesionlab.inference.classifier").LesionClassifier
    if name in __all__:
        return getattr(import_module(f"lesionlab.commands.{name}"), name)
    raise AttributeError(f"module 'lesionlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
