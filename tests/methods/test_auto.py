import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import lesionlab
from lesionlab.errors import InputError
from lesionlab.methods import auto, finetune
from lesionlab.methods.method import PlanningContext
from lesionlab.model.ensemble import Ensemble
from lesionlab.pipeline.config import parse_run_config
from lesionlab.pipeline.planning import plan_run
from lesionlab.training.device_profile import NetworkTimings
from lesionlab.training.parent import ParentModel

CPU_TIMINGS = NetworkTimings(training_seconds=0.013, scoring_seconds=0.009, setup_seconds=4)
"""Of the large network at `auto.CPU_PROBE_SIZE`, on two cores with bfloat16."""


@dataclass
class FixedProfile:
    """A device profile that returns `timings` for every network."""

    timings: NetworkTimings

    def measure_timings(self, *_):
        return self.timings


def create_context(image_count, minutes, timings=CPU_TIMINGS, device="cpu"):
    return PlanningContext(image_count, minutes, torch.device(device), profile=FixedProfile(timings))


def plan_members(image_count, minutes, timings=CPU_TIMINGS, device="cpu", **options):
    """Return the backbone and the input size of each member that `auto` plans."""
    recipe = auto.build_recipe(options, create_context(image_count, minutes, timings, device))
    return [
        (member.architecture.network, member.architecture.input_size or member.architecture.size)
        for member in recipe.members
    ]


def test_more_time_adds_a_second_network_then_input_size_then_more_networks():
    assert plan_members(10_000, 2) == [(auto.FAST_BACKBONE, 160)]
    assert plan_members(10_000, 10) == [(auto.FAST_BACKBONE, 192), (auto.LARGE_BACKBONE, 160)]
    assert plan_members(10_000, 60)[1:] == [(auto.LARGE_BACKBONE, 224)] * 2
    assert plan_members(10_000, 600)[1:] == [(auto.LARGE_BACKBONE, 224)] * 3


def test_plan_depends_on_device_speed_and_image_count():
    assert plan_members(10_000, 10, NetworkTimings(0.06, 0.025, 7)) == [(auto.FAST_BACKBONE, 160)]
    assert plan_members(200, 0.4) == [(finetune.BACKBONE, 160)]
    assert plan_members(200, 0.85) == [(auto.LARGE_BACKBONE, 128)]
    assert plan_members(200, 3) == [(finetune.BACKBONE, 256), (auto.LARGE_BACKBONE, 224)]


def test_gpu_plan_prices_scoring_at_the_speed_of_the_cpu():
    def plan_last_member(scoring_seconds):
        return plan_members(10_000, 5, NetworkTimings(0.001, scoring_seconds, 4), "cuda")[-1]

    assert plan_last_member(0.005) == (auto.LARGE_BACKBONE, 320)
    assert plan_last_member(0.02) == (auto.LARGE_BACKBONE, 224)
    assert plan_last_member(0.07) == (auto.LARGE_BACKBONE, 128)
    assert plan_last_member(1) == (auto.FAST_BACKBONE, 160)


def test_folds_share_frozen_features_where_none_has_time_to_fine_tune():
    def plan_last_member(minutes_per_fold, fold_count=5):
        fit_count = fold_count + (fold_count > 1)
        context = create_context(500, minutes_per_fold * fit_count, NetworkTimings(0.06, 0.025, 4))
        recipe = auto.build_recipe({}, replace(context, fold_count=fold_count))
        member = recipe.members[-1]
        assert recipe.fits_frozen_head == (member.schedule is None)
        return member.architecture.network, member.architecture.input_size, recipe.fits_frozen_head

    assert plan_last_member(0.05) == (finetune.BACKBONE, 160, False)
    assert plan_last_member(0.2) == (auto.LARGE_BACKBONE, 128, True)
    assert plan_last_member(0.9) == (auto.LARGE_BACKBONE, 224, True)
    assert plan_last_member(2) == (finetune.BACKBONE, 160, False)
    assert plan_last_member(5) == (auto.LARGE_BACKBONE, 128, False)
    assert plan_last_member(1, fold_count=1) == (finetune.BACKBONE, 160, False)


def test_size_option_enters_the_cost():
    assert plan_members(10_000, 10, size=448) == [(auto.FAST_BACKBONE, 448)]


@pytest.mark.parametrize("image_count", [200, 10_000])
@pytest.mark.parametrize("minutes", [None, 4, 10, 30, 600])
def test_members_use_one_stored_image_size_without_upsampling(image_count, minutes):
    plans = auto.build_recipe({}, create_context(image_count, minutes)).members
    assert len({plan.architecture.size for plan in plans}) == 1
    assert sum(plan.time_fraction for plan in plans) == pytest.approx(1)
    assert len({plan.architecture.name for plan in plans}) == len(plans)
    assert all(plan.architecture.input_size < plan.architecture.size for plan in plans)


def test_high_learning_rate_needs_many_images_and_pretrained_weights():
    def plan_schedule(image_count, **options):
        recipe = auto.build_recipe({"prefer": "speed", **options}, create_context(image_count, 10))
        return recipe.members[0].schedule

    assert plan_schedule(10_000) == auto.HIGH_RATE
    assert plan_schedule(200) == auto.LOW_RATE
    assert plan_schedule(10_000, pretrained=False).frozen_fraction == 0
    assert plan_schedule(10_000, distill=True).learning_rate == auto.LOW_RATE.learning_rate


@pytest.mark.parametrize(
    ("predefined_counts", "fold_count", "expects_high_rate"),
    [
        ({}, 1, True),
        ({"test": 400}, 1, True),
        ({"test": 3800}, 1, False),
        ({"validation": 900}, 1, False),
        ({"test": 400, "validation": 400}, 1, True),
        ({"test": 4000}, 1, True),
        ({}, 5, False),
    ],
)
def test_plan_counts_only_training_images(predefined_counts, fold_count, expects_high_rate):
    splits = np.repeat(
        [*predefined_counts, ""], [*predefined_counts.values(), 4000 - sum(predefined_counts.values())]
    )
    config = parse_run_config("auto", {"prefer": "speed"}, {"epochs": 1}, fold_count=fold_count)
    (member,) = plan_run(config, splits).recipe.members
    assert member.schedule == (auto.HIGH_RATE if expects_high_rate else auto.LOW_RATE)


def test_plan_ignores_device_speed_under_epochs():
    assert plan_members(10_000, None, timings=None) == [(auto.FAST_BACKBONE, 192), (auto.LARGE_BACKBONE, 160)]


def test_explicit_options_override_the_automatic_plan():
    assert plan_members(10_000, 10, prefer="speed") == [(auto.FAST_BACKBONE, 144)]
    assert plan_members(10_000, 10, backbone="resnet18", size=96) == [("resnet18", 96)]
    with pytest.raises(InputError, match="accuracy or speed"):
        plan_members(10_000, 10, prefer="both")


def test_edited_plan_is_followed(run, lesions, tmp_path):
    plan = json.loads((run.out / "plan.json").read_bytes())
    member = plan["members"][0]
    member["schedule"] |= {"frozen": 0.5, "epochs": 1}
    plan["members"].append({**member, "architecture": {**member["architecture"], "name": "twin"}})
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    result = lesionlab.train(lesions, out=tmp_path / "run", epochs=1, plan=tmp_path / "plan.json")
    assert json.loads((result.out / "plan.json").read_bytes())["members"] == plan["members"]
    weights = [path.read_bytes() for path in (result.out / "model").glob("t*.onnx")]
    assert len(set(weights)) == 2
    assert np.allclose(result.predictions.filter(regex="p_(bcc|mel|nv|vasc)").sum(axis=1), 1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan["members"][0]["schedule"].update(batch=0), "members.0.schedule.batch"),
        (lambda plan: plan["members"][0]["architecture"].update(sise=64), "architecture.sise"),
        (lambda plan: plan["members"][0]["architecture"].update(network="resnet_18"), "Did you mean"),
        (lambda plan: plan["members"].extend(plan["members"]), "two members named"),
        (lambda plan: plan["head"].update(learners=["SVC()"]), "head.learners"),
        (lambda plan: plan.clear(), "members: Field required"),
    ],
)
def test_invalid_plan_error_names_the_entry(edit, message, run, tmp_path):
    plan = json.loads((run.out / "plan.json").read_bytes())
    edit(plan)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(InputError, match=message):
        auto.build_recipe({"plan": tmp_path / "plan.json"}, PlanningContext(100, None, torch.device("cpu")))


def test_crops_are_stored_in_the_network_and_kept_by_fine_tuning(run, lesions, other_lesions, tmp_path):
    plan = json.loads((run.out / "plan.json").read_bytes())
    plan["members"][0]["architecture"] |= {"size": 48, "side": 32, "crops": [1, 0.7], "views": 1}
    plan["members"][0]["schedule"] |= {"augmentation": "close", "first_rate": 0.5}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    first = lesionlab.train(lesions, out=tmp_path / "run", epochs=20, plan=tmp_path / "plan.json")
    assert first.metrics["macro_auc"]["value"] > 0.8
    model, images = (
        Ensemble(first),
        np.random.default_rng(0).integers(0, 256, (3, 48, 48, 3), dtype=np.uint8),
    )
    parent = ParentModel.from_path(first).replace_classes(model.manifest.classes)
    network = parent.build_network(parent.members[0], torch.tensor(model.manifest.prior)).eval()
    expected_logits = [network(torch.from_numpy(image[None]))[1].detach()[0] for image in images]
    assert np.allclose(model.members[0].compute_outputs(images).logits, expected_logits, atol=0.02)
    assert lesionlab.export(model=first, out=tmp_path / "model.onnx").difference < 0.005
    second = lesionlab.train(other_lesions, from_=first, epochs=1, out=tmp_path / "second")
    assert Ensemble(second).manifest.members == model.manifest.members
