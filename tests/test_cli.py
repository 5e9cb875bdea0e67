import os
import subprocess
import sys

import pandas as pd
import pytest


def run_cli(*arguments, **environment):
    command = [sys.executable, "-m", "lesionlab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_demo_then_predict_and_evaluate(tmp_path):
    small_options = ["--backbone", "test_resnet", "--size", 32, "--no-pretrained", "--epochs", 1]
    demo = run_cli("demo", "--out", tmp_path, *small_options)
    assert demo.returncode == 0, demo.stderr
    assert "Balanced accuracy" in demo.stdout and "synthetic" in demo.stdout
    assert "label from 'dx'" in demo.stderr

    model, images = ["--model", tmp_path / "run"], tmp_path / "data" / "images"
    predicted = run_cli("predict", images, *model, "--out", tmp_path / "p.csv", PYTHONPROFILEIMPORTTIME="1")
    assert len(pd.read_csv(tmp_path / "p.csv")) == len(list(images.iterdir()))
    imported = {line.rpartition("|")[2].strip() for line in predicted.stderr.splitlines()}
    assert "onnxruntime" in imported and not imported & {"torch", "sklearn", "pandas"}

    filters = ["--where", "sex=male", "--where", "dx!=vasc"]
    assert run_cli("evaluate", tmp_path / "data", *model, *filters, "--out", tmp_path / "e").returncode == 0
    assert "vasc" not in set(pd.read_csv(tmp_path / "e" / "predictions.csv")["label"])


@pytest.mark.parametrize("command", [["train"], ["audit"], ["predict"], ["evaluate"], ["fetch"]])
def test_invalid_input_exits_2_with_one_line(command, tmp_path):
    result = run_cli(*command, tmp_path / "absent", "--out", tmp_path / "out")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--port", 65536], "--port must be between 0 and 65535, inclusive; got 65536."),
        (["predict", ".", "--views", 0], "--views must be between 1 and 8, inclusive; got 0."),
        (
            ["predict", ".", "--prevalence", "nan"],
            "--prevalence must be between 0 and 1, exclusive; got nan.",
        ),
        (["predict", ".", "--format", "xml"], "--format must be table or isic; got 'xml'."),
    ],
)
def test_invalid_option_error_names_the_flag_and_value(arguments, message):
    result = run_cli(*arguments)
    assert result.returncode == 2 and result.stderr.startswith(f"Error: {message}")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "30000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None")],
)
def test_openmp_spin_count_is_limited_unless_the_user_configures_it(settings, expected):
    code = "import lesionlab, os; print(os.environ.get('GOMP_SPINCOUNT'), end='')"
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | settings
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == expected


def test_library_telemetry_is_disabled():
    code = "import lesionlab, os, huggingface_hub.constants as c; "
    code += "print(c.HF_HUB_DISABLE_TELEMETRY, os.environ['ORT_DISABLE_TELEMETRY'])"
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "True 1\n"
