"""An input table together with its name and location."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lesionlab.tables.reading import convert_to_text, read_table


@dataclass(frozen=True)
class TableSource:
    """A table of text, as `read_table` returns it, and its origin."""

    name: str
    """The name used in error messages."""
    table: pd.DataFrame
    directory: Path
    """The base directory of the table's relative paths."""
    path: Path | None = None
    """None for a DataFrame."""
    is_patient_level: bool = False
    """Whether the file has a row per patient, which `table` repeats for each of the patient's images."""

    @property
    def short_name(self) -> str:
        """The file name without its directory, or `name` for a DataFrame."""
        return self.path.name if self.path else self.name


def open_table(table: str | Path | pd.DataFrame) -> TableSource:
    """Return `table`, a file path or a DataFrame, as a `TableSource`.

    Raises:
        InputError: The file cannot be read as a table.
    """
    if isinstance(table, pd.DataFrame):
        return TableSource("the DataFrame", convert_to_text(table), Path.cwd())
    directory = Path(table).parent.resolve()
    return TableSource(str(table), read_table(table), directory, directory / Path(table).name)
