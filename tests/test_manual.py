"""Run the manual's examples on synthetic images with a tiny network, and check its references."""

import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from annotationlib import Format
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import lesionlab
from lesionlab.cli import app
from lesionlab.datasets.synthetic import SYNTHETIC_TABLE
from lesionlab.options import TrainOptions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL, API_REFERENCE = ROOT / "docs/tutorial.md", ROOT / "docs/python-api.md"
COMMANDS = typer.main.get_command(app).commands
TINY_NETWORK_FLAGS = ["--size", "32", "--no-pretrained", "--backbone", "test_resnet"]
BENCHMARK_SCRIPT_FLAGS = {"--scale", "--cases", "--draws", "--systems", "--busy"}
THIRD_PARTY_FLAGS = {"--generate", "--head", "--address", "--block", "--disable-usage-stats"}
THIRD_PARTY_FLAGS |= {"--nodes", "--ntasks", "--exclude", "--exclusive"}
THIRD_PARTY_FLAGS |= {"--upgrade", "--now", "--no-deps", "--prefix", "--target", "--group", "--no-compile"}
DIAGNOSES = {"nv": "Nevus", "mel": "Melanoma", "bcc": "Basal cell carcinoma", "vasc": "Vascular lesion"}
PUBLIC_DATA_SETS = {"ham10000", "milk10k", "isic2020"}
REQUEST_TIMEOUT_SECONDS = 120


def read_code_blocks(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    assert all(block_language for block_language, _ in blocks), f"{page.name}: a code block has no language"
    return [code for block_language, code in blocks if block_language == language]


def read_shell_commands(page):
    """Yield each line of the `sh` blocks with variables expanded and `[optional flags]` removed."""
    for block in read_code_blocks(page, "sh"):
        block = block.replace("\\\n", " ")
        for name, value in re.findall(r'^(\w+)="?(.*?)"?$', block, re.M):
            block = re.sub(rf"\${name}\b", value, block)
        yield from re.sub(r"\[.*?\]", "", block).splitlines()


def collect_cli_examples():
    return [
        pytest.param(page, shlex.split(line, comments=True)[1:], id=f"{page.stem}: {line[10:50]}")
        for page in PAGES
        if page != TUTORIAL
        for line in read_shell_commands(page)
        if line.startswith("lesionlab ")
    ]


def remove_option(arguments, flag):
    """Return `arguments` without `flag` and its value."""
    if flag not in arguments:
        return arguments
    index = arguments.index(flag)
    return arguments[:index] + arguments[index + 2 :]


def run_cli(arguments):
    """Run a command in-process. Training is reduced to one epoch of a network that needs no download."""
    if arguments[0] in ("train", "benchmark"):
        network_flags = [] if "--from" in arguments else TINY_NETWORK_FLAGS
        arguments = [*remove_option(arguments, "--minutes"), "--epochs", "1", *network_flags]
    if arguments[0] == "benchmark":
        arguments += ["--backbones", "test_resnet", "--repeats", "1", "--split", "50/30/20"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0 and result.stdout, result.output


@contextmanager
def start_server(arguments):
    """Run `lesionlab serve` in a subprocess on a free loopback port, and yield its origin."""
    command = [sys.executable, "-m", "lesionlab", *remove_option(arguments, "--port"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log_lines = []
            for line in server.stderr:
                if match := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
                log_lines.append(line)
            else:
                pytest.fail(f"The server exited without logging its URL: {''.join(log_lines)}")
            yield match[0]
        finally:
            server.terminate()


def write_clinic_dataset(synthetic_directory, clinic_directory):
    """Copy a synthetic data set into the tutorial's layout, and return its spreadsheet."""
    table = pd.read_csv(synthetic_directory / SYNTHETIC_TABLE)
    file_names = [f"IMG_{number:04d}.jpg" for number in range(1, len(table) + 1)]
    (clinic_directory / "photos").mkdir(parents=True)
    for image_id, file_name in zip(table["image_id"], file_names, strict=True):
        shutil.copy(synthetic_directory / f"images/{image_id}.jpg", clinic_directory / "photos" / file_name)
    spreadsheet = pd.DataFrame(
        {
            "Photo": file_names,
            "Patient ID": table["lesion_id"],
            "Diagnosis": table["dx"].map(DIAGNOSES),
            "Age": table["age"],
            "Sex": table["sex"].str[0].str.upper(),
            "Site": table["localization"],
        }
    )
    spreadsheet.to_excel(clinic_directory / "lesions.xlsx", index=False)
    return spreadsheet


def read_api_section(function_name):
    return API_REFERENCE.read_text("utf-8").split(f"\n## `{function_name}`\n")[1].split("\n## ")[0]


@pytest.fixture
def example_directory(lesions, other_lesions, run, tmp_path, monkeypatch):
    """A working directory with a symbolic link for each input path in the examples."""
    monkeypatch.chdir(tmp_path)
    links = dict.fromkeys(["DATA", "other-clinic", "my-clinic"], other_lesions)
    links |= dict.fromkeys(["my-data", "OTHER", "data/ham10000"], lesions)
    links |= dict.fromkeys(["RUN", "runs/mine"], run.out)
    links |= dict.fromkeys(["photos", "new-photos"], other_lesions / "images")
    links |= dict.fromkeys(["photo.jpg", "one-more.jpg"], lesions / "images/SYN_0000000.jpg")
    for name, target in links.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(target)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(("page", "arguments"), collect_cli_examples())
def test_cli_example_succeeds(page, arguments, example_directory):
    command = arguments[0]
    COMMANDS[command].make_context(command, arguments[1:])
    needs_public_data = page.name == "papers.md" or PUBLIC_DATA_SETS.intersection(arguments)
    if command in ("fetch", "serve") or "--ray" in arguments or needs_public_data:
        return  # Parsed only: these need a remote host, a port, a cluster or a public data set.
    if "--out" in arguments and (output_path := Path(arguments[arguments.index("--out") + 1])).is_symlink():
        output_path.unlink()
    if "--predictions" in arguments:
        run_cli(["predict", "DATA", "--model", "RUN", "--out", "ours.csv"])
        shutil.copy("ours.csv", "theirs.csv")
    run_cli(arguments)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial's HTTP request needs curl")
def test_tutorial_serves_a_model_trained_from_a_spreadsheet(lesions, other_lesions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LESIONLAB_TOKEN", raising=False)
    spreadsheet = write_clinic_dataset(lesions, Path("clinic"))
    external_count = len(write_clinic_dataset(other_lesions, Path("other-clinic")))
    assert f"| {' | '.join(spreadsheet.columns)} |" in TUTORIAL.read_text("utf-8")
    *batch_commands, serve_command, curl_command = map(shlex.split, read_shell_commands(TUTORIAL))

    for program, *arguments in batch_commands:
        assert program == "lesionlab"
        # conftest.py disables the cross-validation that the tutorial describes for small data sets.
        run_cli([*arguments, "--folds", "2"] if arguments[0] == "train" else arguments)
    with start_server(serve_command[1:]) as origin:
        *curl_arguments, url = curl_command
        route = url.removeprefix("http://127.0.0.1:8000")
        assert route.startswith("/")
        response = subprocess.check_output(
            [*curl_arguments, "--silent", "--fail", "--noproxy", "*", origin + route],
            timeout=REQUEST_TIMEOUT_SECONDS,
        )

    for path in re.findall(r"`(runs/(?!demo)[\w/]+\.\w+)`", TUTORIAL.read_text("utf-8")):
        assert Path(path).is_file()
    assert json.loads(Path("runs/external/metrics.json").read_text())["images"] == external_count
    predictions, row = pd.read_csv("predictions.csv"), json.loads(response)
    assert len(predictions) == external_count
    assert set(row) >= set(predictions.columns)
    assert row["status"] == "ok" and row["prediction"] in DIAGNOSES.values()


@pytest.mark.slow
def test_api_examples_run_and_return_the_documented_attributes(example_directory, tiny_options, monkeypatch):
    train = lesionlab.train

    def train_tiny_network(data, *, minutes, **options):
        return train(data, epochs=1, **tiny_options, **options)

    # setitem, because undoing setattr would replace the lazily imported attribute with a permanent one.
    monkeypatch.setitem(vars(lesionlab), "train", train_tiny_network)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    namespace = {}
    exec("\n".join(read_code_blocks(API_REFERENCE, "python")), namespace)

    results = {type(value).__name__: value for value in [*namespace.values(), lesionlab.cache()]}
    tables = dict(re.findall(r"\| Attribute of `(\w+)`(.*?)\n\n", API_REFERENCE.read_text("utf-8"), re.S))
    assert tables.keys() - results.keys() == {"Served", "Fetched"}
    for type_name in tables.keys() & results.keys():
        first_column = " ".join(re.findall(r"^\| (.*?) \|", tables[type_name], re.M))
        for attribute in re.findall(r"`(\w+)`", first_column):
            assert hasattr(results[type_name], attribute), f"{type_name}.{attribute}"


@pytest.mark.parametrize("function_name", [name for name in lesionlab.__all__ if name.islower()])
def test_api_reference_shows_the_signature(function_name):
    signature = inspect.signature(getattr(lesionlab, function_name), annotation_format=Format.STRING)
    parameters = [
        parameter.replace(
            name="options" if parameter.kind is parameter.VAR_KEYWORD else parameter.name,
            annotation=parameter.empty,
        )
        for parameter in signature.parameters.values()
    ]
    expected = f"`{function_name}{inspect.Signature(parameters)}`".replace("'", '"')
    assert expected in read_api_section(function_name)


def test_api_reference_lists_every_shared_option():
    text = API_REFERENCE.read_text("utf-8")
    assert [name for name in TrainOptions.__annotations__ if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_flags_exist(page):
    parameters = [parameter for command in COMMANDS.values() for parameter in command.params]
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    documented_flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", page.read_text("utf-8")))
    assert documented_flags <= {*flags, *THIRD_PARTY_FLAGS, *BENCHMARK_SCRIPT_FLAGS, "--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_exist(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for path in re.findall(r"(?<![\w/])\w+/[\w/]+\.py\b", text):
        assert (ROOT / path).is_file() or (ROOT / "src/lesionlab" / path).is_file(), path
