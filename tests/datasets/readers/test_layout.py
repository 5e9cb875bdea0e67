import pytest

from lesionlab.datasets.readers.layout import find_tables
from lesionlab.errors import InputError
from lesionlab.images.discovery import MAX_DIRECTORY_DEPTH


def test_linked_tables_are_listed_once_and_loops_end(tmp_path):
    root = tmp_path / "data"
    for path in (tmp_path / "outside/a.csv", root / "real/b.tab", tmp_path / "unrelated.csv"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for name, target in {"site": "outside", "alias": "data/real", "loop": "data", "up": ""}.items():
        (root / name).symlink_to(tmp_path / target)
    assert find_tables(root) == [root / "real/b.tab", root / "site/a.csv"]
    assert find_tables(root, recursive=False) == []


def test_directory_depth_is_limited(tmp_path):
    deepest = tmp_path.joinpath(*"d" * MAX_DIRECTORY_DEPTH)
    deepest.mkdir(parents=True)
    (deepest / "t.csv").touch()
    assert find_tables(tmp_path) == [deepest / "t.csv"]
    (deepest / "d").mkdir()
    with pytest.raises(InputError, match=f"over {MAX_DIRECTORY_DEPTH} levels deep"):
        find_tables(tmp_path)


def test_result_tables_are_skipped_only_in_a_run_directory(tmp_path):
    names = ["lesions.csv", "comparison.csv", "tables/classes.csv"]
    for name in [*names, *(f"run/{name}" for name in [*names, "report.html", "metrics.json"])]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_tables(tmp_path) == sorted(tmp_path / name for name in names)
