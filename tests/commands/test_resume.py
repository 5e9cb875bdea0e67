import itertools
import json

import pytest
import torch

import lesionlab
from lesionlab.errors import InputError
from lesionlab.model.ensemble import Ensemble
from lesionlab.tables.resumable_csv import ResumableCsv
from lesionlab.training import checkpoint, loop


def inject_error(monkeypatch, owner, name, call_number, error=KeyboardInterrupt):
    """Make `owner.name` raise `error` at `call_number`, from 1; 0 only counts. Return the call counter."""
    function, call_counter = getattr(owner, name), itertools.count(1)

    def count_call(*arguments):
        if next(call_counter) == call_number:
            raise error
        return function(*arguments)

    monkeypatch.setattr(owner, name, count_call)
    return call_counter


def test_resumed_training_equals_an_uninterrupted_run(lesions, tmp_path, monkeypatch):
    options = {"method": "attention-fusion", "backbones": "test_resnet,test_efficientnet", "without": "stack"}
    options |= {"cost_weights": "adaptive", "size": 32, "pretrained": False, "epochs": 3, "cache": False}
    expected = lesionlab.train(lesions, out=tmp_path / "expected", **options)
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    call_counter = inject_error(monkeypatch, loop, "_run_step", 18 + 11)
    with pytest.raises(KeyboardInterrupt):
        lesionlab.train(lesions, out=tmp_path / "resumed", **options)
    assert not list((tmp_path / "resumed").glob("[!.]*"))
    for change, name in (({"seed": 1}, "seed"), ({"where": "sex=male"}, "data")):
        with pytest.raises(InputError, match=rf"other settings \({name}\)"):
            lesionlab.train(lesions, out=tmp_path / "resumed", **options, **change)
    with pytest.raises(InputError, match="unfinished run"):
        lesionlab.audit(lesions, out=tmp_path / "resumed")
    resumed = lesionlab.train(lesions, out=tmp_path / "resumed", **options)
    assert next(call_counter) == 2 * 18 + 2
    for name in ("predictions.csv", "curves.json"):
        assert (resumed.out / name).read_bytes() == (expected.out / name).read_bytes()
    assert not list(resumed.out.glob(".*"))


def test_resumed_predict_has_no_missing_or_duplicate_row(run, lesions, tmp_path, monkeypatch):
    monkeypatch.setattr("lesionlab.model.ensemble.HEAD_BATCH_SIZE", 64)
    expected = lesionlab.predict(lesions, model=run, out=tmp_path / "expected.csv")
    inject_error(monkeypatch, ResumableCsv, "append_rows", 3, OSError(28, "No space left on device"))
    with pytest.raises(OSError, match="No space"):
        lesionlab.predict(lesions, model=run, out=tmp_path / "resumed.csv")
    assert not (tmp_path / "resumed.csv").exists()
    batch_counter = inject_error(monkeypatch, Ensemble, "_assemble_batch", 0)
    assert (
        lesionlab.predict(lesions, model=run, out=tmp_path / "resumed.csv").out.read_bytes()
        == expected.out.read_bytes()
    )
    assert next(batch_counter) - 1 == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["expected.csv", "resumed.csv"]


def test_out_of_memory_error_halves_the_batch_size(lesions, tiny_options, tmp_path, monkeypatch):
    inject_error(monkeypatch, loop, "_run_step", 1, torch.OutOfMemoryError)
    lesionlab.train(lesions, out=tmp_path, epochs=1, cache=False, **tiny_options)
    assert json.loads((tmp_path / "plan.json").read_text())["members"][0]["schedule"]["batch"] == 16


def test_non_finite_loss_raises_input_error(run, lesions, tmp_path):
    plan = json.loads((run.out / "plan.json").read_text())
    plan["members"][0]["schedule"]["rate"] = 1e30
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(InputError, match="no longer finite"):
        lesionlab.train(lesions, plan=tmp_path / "plan.json", epochs=1, out=tmp_path / "run")
