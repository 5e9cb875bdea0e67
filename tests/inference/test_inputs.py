import pandas as pd
import pytest

from lesionlab.errors import InputError
from lesionlab.inference.inputs import collect_images


@pytest.mark.parametrize("name", ["labels.csv", "labels.XLSX", "labels.txt"])
def test_table_is_rejected_unless_it_is_the_metadata(tmp_path, name):
    paths = [tmp_path / "a.jpg", tmp_path / name]
    for path in paths:
        path.touch()
    with pytest.raises(InputError, match=r"is a table.*--metadata"):
        collect_images(paths)
    assert collect_images(paths, tmp_path / name)[0] == ["a.jpg"]


def test_data_frame_is_rejected():
    with pytest.raises(InputError, match="DataFrame"):
        collect_images(pd.DataFrame({"image": ["a.jpg"]}))
