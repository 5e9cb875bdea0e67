import json

import lesionlab


def read_outputs(directory):
    plan, card, methods = (
        (directory / name).read_text("utf-8") for name in ("plan.json", "model/card.md", "methods.md")
    )
    return json.loads(plan), card, methods


def test_methods_and_card_describe_what_the_run_did(run):
    plan, card, methods = read_outputs(run.out)
    assert plan["initial_weights"] == "random" and "- Initial weights: random" in card
    assert "CC BY-NC" not in card and "docs/predicting.md" in card
    for text in ("started from random weights", "trained for 20 epochs", f"test ({len(run.predictions)})"):
        assert text in methods


def test_model_that_starts_from_a_starter_model_states_its_licence(other_lesions, tmp_path):
    lesionlab.train(other_lesions, from_="starter-fast", size=32, epochs=1, out=tmp_path)
    plan, card, methods = read_outputs(tmp_path)
    assert plan["initial_weights"] == "starter-fast" and "starter model" in methods
    assert "inherits the licence CC BY-NC 4.0" in card
