"""Reading a predictions CSV file that lesionlab wrote."""

from pathlib import Path

import pandas as pd

from lesionlab.tables.writing import unescape_formulas


def read_predictions(path: Path) -> pd.DataFrame:
    """Return the predictions at `path` with numeric probabilities, boolean `flagged` and unescaped text.

    Empty cells become NaN, except in `reason`.
    """
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    for name, column in table.items():
        # The ISIC challenge format has no `status` column, and all its columns but `image` are numeric.
        if str(name).startswith("p_") or ("status" not in table and name != "image"):
            table[name] = pd.to_numeric(column)
        elif name == "flagged":
            table[name] = column.map({"True": True, "False": False})
        else:
            table[name] = unescape_formulas(column if name == "reason" else column.mask(column == ""))
    return table
