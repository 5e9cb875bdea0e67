"""The lesion and the image type of each row of a table."""

import numpy as np
import pandas as pd

from lesionlab.datasets.groups import encode_lesions
from lesionlab.datasets.identifiers import scope_lesion_ids
from lesionlab.datasets.readers.image_rows import ORIGIN_COLUMN


def name_lesions(table: pd.DataFrame) -> np.ndarray:
    """Return a name for each row of `table` that is equal exactly for the images of one lesion.

    `table` has `image`, `patient`, `lesion` and, optionally, `source` and `collection`. The name is the
    lesion id. Where two lesions share an id, it starts with the patient, and then with the source. An image
    without a lesion id is a lesion by itself, under the image's name.
    """
    codes = encode_lesions(table)
    has_id = codes >= 0
    codes = pd.factorize(np.where(has_id, codes, -1 - np.arange(len(codes))))[0]
    first_rows = np.unique(codes, return_index=True)[1]
    names, scoped_names = (
        pd.Series(np.where(has_id, ids, table["image"])[first_rows], dtype=object)
        for ids in (table["lesion"], scope_lesion_ids(table))
    )
    names = names.mask(names.duplicated(keep=False), scoped_names)
    if "source" in table:
        prefixes = [source and f"{source}/" for source in table["source"].iloc[first_rows]]
        names = names.mask(names.duplicated(keep=False), np.array(prefixes, object) + names)
    while (is_repeated := names.duplicated()).any():
        names = names.mask(
            is_repeated, names + " (" + (names.groupby(names).cumcount() + 1).astype(str) + ")"
        )
    return names.to_numpy(object)[codes]


def get_image_types(table: pd.DataFrame, user_columns: pd.DataFrame) -> np.ndarray:
    """Return each row's `image_type` in `table`, else the image column of `user_columns` that named it."""
    image_types = table["image_type"].to_numpy(object)
    return np.where(image_types != "", image_types, user_columns.get(ORIGIN_COLUMN, ""))
