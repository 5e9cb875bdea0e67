"""The dependency group `serve`. `make serving-install` tests it in a real environment."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
SERVING_REQUIREMENTS = PROJECT["dependency-groups"]["serve"]

PROGRAM = """
import sys
from pathlib import Path

model, images, output_directory, *absent_modules = sys.argv[1:]
sys.modules |= dict.fromkeys(absent_modules)

import lesionlab
from lesionlab.commands import serve
from lesionlab.server.similar_cases import SimilarCaseFinder

table_path, image_path = next(Path(images).glob("*.csv")), min(Path(images).rglob("*.jpg"))
outputs = {"out": f"{output_directory}/predictions.csv", "explain": f"{output_directory}/maps"}
lesionlab.predict(image_path, model=model, metadata=table_path, **outputs)
classifier = lesionlab.load_model(model, sensitivity=0.8)
case_finder = SimilarCaseFinder(classifier, images)
serve.create_app(classifier, case_finder=case_finder)
print(len(case_finder.find_cases(image_path.read_bytes())))
"""


def collect_distributions(requirements, names):
    """Add the names of `requirements` and of all their dependencies to the set `names`."""
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            names.add(name)
            collect_distributions(requires(name) or [], names)
    return names


def test_group_has_the_same_versions_as_the_full_install():
    assert set(SERVING_REQUIREMENTS) < set(PROJECT["project"]["dependencies"])
    assert "torch" not in collect_distributions(SERVING_REQUIREMENTS, set())


def test_predict_and_serve_import_only_the_group(detailed_run, other_lesions, tmp_path):
    installed_names = collect_distributions(SERVING_REQUIREMENTS, {"lesionlab"})
    absent_modules = [
        module
        for module, names in packages_distributions().items()
        if installed_names.isdisjoint(map(canonicalize_name, names))
    ]
    assert {"torch", "matplotlib"} <= set(absent_modules)
    command = [sys.executable, "-c", PROGRAM, detailed_run.out, other_lesions, tmp_path, *absent_modules]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "5\n", result.stderr
