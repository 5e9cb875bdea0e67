import pandas as pd
import pytest

from lesionlab.datasets.groups import assign_groups
from lesionlab.datasets.readers.reader import read_dataset


@pytest.fixture
def cohort():
    """Six patients with two lesions each and two images per lesion."""
    rows = range(24)
    return pd.DataFrame(
        {
            "image": [f"img{row:03}.jpg" for row in rows],
            "diagnosis": [["melanoma", "nevus"][row // 2 % 2] for row in rows],
            "patient_id": [f"P{row // 4:02}" for row in rows],
            "lesion_id": [f"L{row // 2:03}" for row in rows],
        }
    )


@pytest.fixture
def read_tables(tmp_path):
    """Write placeholder `images` and CSV `tables`; return the rows with their `group`, by file name."""

    def read_grouped_rows(images, options=None, /, **tables):
        for name in images:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)
        for name, table in tables.items():
            pd.DataFrame(table).to_csv(tmp_path / f"{name}.csv", index=False)
        table = read_dataset(tmp_path, **options or {}).table
        names = table["path"].str.removeprefix(f"{tmp_path}/")
        return table.assign(group=assign_groups(table)).set_index(names).reindex(list(images))

    return read_grouped_rows
