import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.svm import SVC

import lesionlab
from lesionlab.training import kernels


@pytest.mark.parametrize("svm", [SVC(gamma=2), SVC(kernel="poly", gamma=1, coef0=1)])
def test_approximate_svm_agrees_with_the_exact_svm(svm):
    inputs, labels = make_moons(3000, noise=0.2, random_state=0)
    models = (clone(svm), kernels.approximate_svms(clone(svm)))
    exact, approximate = (model.fit(inputs[:2000], labels[:2000]).predict(inputs[2000:]) for model in models)
    assert np.mean(exact == approximate) > 0.98


@pytest.mark.parametrize(
    "options",
    [
        {"method": "svm"},
        {"method": "mahbod", "backbones": "test_resnet", "size": 32, "pretrained": False},
        {"method": "multiscale-svm", "without": "cnn64,cnn128,cnn256"},
    ],
)
@pytest.mark.slow
def test_approximated_head_is_saved_loaded_and_exported(options, lesions, tmp_path, monkeypatch):
    for name in ("MAX_EXACT_SAMPLES", "MAX_EXACT_COMBINER_SAMPLES", "LANDMARKS"):
        monkeypatch.setattr(kernels, name, 10)
    run = lesionlab.train(lesions, out=tmp_path / "run", epochs=1, **options)
    plan = (run.out / "plan.json").read_text()
    assert "Nystroem" in plan and "(SVC" not in plan and "=SVC" not in plan
    assert lesionlab.export(model=run, out=tmp_path / "model.onnx").difference < 0.005
