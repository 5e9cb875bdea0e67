"""Plans of runs that started from a saved model."""

import json

import numpy as np
import pytest

import lesionlab
from lesionlab.errors import InputError
from lesionlab.model.ensemble import BUNDLED_DIRECTORIES
from lesionlab.pipeline.config import parse_run_config
from lesionlab.pipeline.planning import plan_run


@pytest.fixture(scope="module")
def frozen_run(run, other_lesions, tmp_path_factory):
    """A new head on the frozen network of `run`."""
    return lesionlab.train(other_lesions, from_=run.out, out=tmp_path_factory.mktemp("frozen"))


@pytest.fixture
def plan_edited_run(run, frozen_run, monkeypatch, tmp_path):
    """A function that plans from the edited plan of `frozen_run`, as if `run` were the starter model."""
    monkeypatch.setitem(BUNDLED_DIRECTORIES, "starter", run.out / "model")

    def plan_with_edit(edit=lambda _: None, **options):
        plan = json.loads((frozen_run.out / "plan.json").read_bytes()) | {"initial_weights": "starter"}
        edit(plan)
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        config = parse_run_config("auto", {"plan": tmp_path / "plan.json", **options}, {"epochs": 1})
        return plan_run(config, np.full(100, ""))

    return plan_with_edit


def test_frozen_plan_repeats_its_run_given_the_parent(run, frozen_run, other_lesions, tmp_path):
    options = {"plan": frozen_run.out / "plan.json", "out": tmp_path}
    with pytest.raises(InputError, match=f"initial_weights '{run.out.name}'.*--from"):
        lesionlab.train(other_lesions, **options)
    assert lesionlab.train(other_lesions, from_=run.out, **options).predictions.equals(frozen_run.predictions)


def test_starter_plan_selects_the_starter_and_states_its_licence(plan_edited_run, run):
    plan = plan_edited_run()
    assert plan.parent_model.directory == (run.out / "model").resolve()
    assert plan.recipe.fits_frozen_head and "non-commercial" in plan.recipe.notes[0]


def test_fine_tuning_plan_keeps_its_parent_unless_from_overrides_it(plan_edited_run):
    def select_fine_tuning(plan):
        plan["members"][0]["schedule"], plan["head"]["reads"] = {}, "logits"

    plan = plan_edited_run(select_fine_tuning)
    assert plan.parent_model and not plan.recipe.fits_frozen_head
    assert plan_edited_run(select_fine_tuning, from_="imagenet").parent_model is None


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda plan: (plan.update(initial_weights="imagenet"), plan["members"][0].update(schedule={})),
            "needs a saved model",
        ),
        (lambda plan: plan["members"][0]["architecture"].update(size=64), "unchanged except for views"),
        (lambda plan: plan["head"].update(reads="logits"), "needs a schedule"),
    ],
)
def test_inconsistent_frozen_plan_is_rejected(edit, message, plan_edited_run):
    with pytest.raises(InputError, match=message):
        plan_edited_run(edit)
