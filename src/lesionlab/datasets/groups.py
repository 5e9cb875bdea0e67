"""Groups: the sets of images that must stay in one split to prevent data leakage."""

import os
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from lesionlab.datasets.identifiers import (
    ID_COLUMNS,
    SHARED_LINK_PREFIX,
    get_id_columns,
    is_same_namespace,
    normalize_id_columns,
    pair_id_columns,
    scope_lesion_ids,
)
from lesionlab.datasets.identity.components import build_edges, encode_text, label_components
from lesionlab.datasets.identity.keys import compute_id_key, find_archive_ids, is_global_id
from lesionlab.errors import InputError
from lesionlab.tables.normalization import map_distinct

MIN_COMPARED_PATIENTS, MIN_AGREEING_FRACTION, MAX_AGE_DIFFERENCE = 3, 0.8, 10
"""Equal ids of two sources look like the same patients if this many have a sex and an age in both, and
this fraction of those agree. Unrelated patients agree about one time in five."""


def assign_groups(
    table: pd.DataFrame, pairs: pd.DataFrame | None = None, same_collection: bool | None = False
) -> np.ndarray:
    """Group the rows that an id, a link or a duplicate pair connects, directly or transitively.

    Equal ids in different sources join rows if they are globally unique, or if most of the two sources'
    duplicate images have equal ids. A public archive's id also joins rows from within an image id or a file
    name, such as `ISIC_0000001_downsampled.jpg`.

    Args:
        table: Has the columns `patient`, `lesion` and `link`. With several values in `source`, it has all
            identity columns of `Dataset.table`.
        pairs: Duplicates, as row indices in the columns `left` and `right`.
        same_collection: Whether other equal ids in different sources join rows; None if unknown,
            in which case they do not.

    Returns:
        Each row's group name, such as `g00001`. Groups are numbered by first row, so names reveal no id.

    Raises:
        InputError: `same_collection` is None, and rows with equal ids also agree in sex and age.
    """
    duplicates, sources = _get_duplicate_edges(pairs), _list_rows_by_value(_get_sources(table))
    edges = [duplicates, _match_archive_ids(table, has_several_sources=len(sources) > 1)]
    unclear_edges: list[np.ndarray] = []
    for rows in sources:
        ids = table[["patient", "lesion", "link"]].iloc[rows]
        edges += [
            build_edges(encode_text(column), rows)
            for column in (ids["patient"], scope_lesion_ids(ids), ids["link"])
        ]
    if len(sources) > 1:
        edges.append(
            build_edges(
                encode_text(table["link"].where(table["link"].str.startswith(SHARED_LINK_PREFIX), ""))
            )
        )
        for is_certain, source_edges in _match_sources(table, sources, duplicates):
            (edges if is_certain or same_collection else unclear_edges).append(source_edges)
    components = label_components(len(table), *np.hstack(edges))
    if same_collection is None and unclear_edges:
        _reject_unclear_ids(table, components, np.hstack(unclear_edges))
    names = np.array([f"g{index + 1:05d}" for index in range(components.max(initial=-1) + 1)], dtype=object)
    return names[components]


def assign_collections(
    table: pd.DataFrame, pairs: pd.DataFrame | None, same_collection: bool | None
) -> pd.DataFrame:
    """Return `table` with one `collection` for the sources whose equal ids `assign_groups` joins.

    A collection has the name of its first source. The parameters are those of `assign_groups`.
    """
    names = _get_collections(table)
    scopes = _list_rows_by_value(names)
    if len(scopes) < 2:
        return table
    components = np.zeros(len(scopes), int)
    if not same_collection:
        components = _connect_sources(normalize_id_columns(table), scopes, _get_duplicate_edges(pairs))
    return table.assign(collection=names.groupby(components[pd.factorize(names)[0]]).transform("first"))


def find_rows_without_ids(table: pd.DataFrame) -> np.ndarray:
    """Return a boolean mask of the rows of `table` that have no id. A `link` alone is not an id."""
    return (table[[*ID_COLUMNS, "other_ids"]] == "").all(axis=1).to_numpy()


def encode_lesions(table: pd.DataFrame) -> np.ndarray:
    """Return an integer code per row of `table` for its lesion, or -1 if it has no lesion id.

    Ids are scoped by patient, and by `collection` unless they are globally unique.
    """
    lesions, sources, collections = scope_lesion_ids(table), _get_sources(table), _get_collections(table)
    if sources.nunique() > 1 or (collections != sources).any():
        ids = table["lesion"].astype(object)
        # The sources of one collection may spell an id differently.
        keys = pd.DataFrame(
            {name: map_distinct(table[name], compute_id_key) for name in ("patient", "lesion")}
        )
        for number, rows in enumerate(_list_rows_by_value(collections)):
            lesions.iloc[rows] = (f"{number}:" + scope_lesion_ids(keys.iloc[rows])).to_numpy()
        is_unscoped = map_distinct(ids, lambda value: not value or is_global_id(value)).astype(bool)
        lesions = lesions.mask(is_unscoped, ids)
    return encode_text(lesions)


def _get_duplicate_edges(pairs: pd.DataFrame | None) -> np.ndarray:
    return np.zeros((2, 0), int) if pairs is None else pairs[["left", "right"]].to_numpy(np.int64).T


def _get_sources(table: pd.DataFrame) -> pd.Series:
    return table["source"] if "source" in table else pd.Series("", table.index, dtype=object)


def _get_collections(table: pd.DataFrame) -> pd.Series:
    sources = _get_sources(table)
    return table["collection"].where(table["collection"] != "", sources) if "collection" in table else sources


def _list_rows_by_value(column: pd.Series) -> list[np.ndarray]:
    codes = pd.factorize(column)[0]
    return [np.flatnonzero(codes == code) for code in range(codes.max(initial=0) + 1)]


def _match_archive_ids(table: pd.DataFrame, *, has_several_sources: bool) -> np.ndarray:
    """Return edges between the rows that contain the same archive id, in whichever column."""
    columns = [table["image"].tolist()] if "image" in table else []
    if "path" in table:
        columns.append([path.rpartition(os.sep)[2] for path in table["path"].tolist()])
    if has_several_sources:
        columns += [ids.tolist() for ids in get_id_columns(table).values()]
    ids_by_row = [find_archive_ids(" ".join(cells)) for cells in zip(*columns, strict=True)]
    archive_ids = pd.Series(ids_by_row, dtype=object).explode().dropna()
    return build_edges(encode_text(archive_ids), archive_ids.index.to_numpy(np.int64))


def _pair_source_columns(
    keys: Mapping[str, np.ndarray], sources: list[np.ndarray]
) -> list[tuple[int, int, str, str]]:
    """Return each pair of id columns to compare, as two indexes into `sources` and two names in `keys`."""
    source_keys = [{name: values[rows] for name, values in keys.items()} for rows in sources]
    return [
        (first, second, *names)
        for first, second in combinations(range(len(sources)), 2)
        for names in pair_id_columns(source_keys[first], source_keys[second])
    ]


def _connect_sources(
    keys: Mapping[str, np.ndarray], sources: list[np.ndarray], duplicates: np.ndarray
) -> np.ndarray:
    """Return a code for each of `sources`, equal where most of their `duplicates` have equal `keys`."""
    left, right = np.hstack([duplicates, duplicates[::-1]])
    same_sources = []
    for first, second, name, other_name in _pair_source_columns(keys, sources):
        is_between = np.isin(left, sources[first]) & np.isin(right, sources[second])
        if is_same_namespace(keys[name], keys[other_name], left[is_between], right[is_between]):
            same_sources.append((first, second))
    return label_components(len(sources), *np.array(same_sources, int).reshape(-1, 2).T)


def _match_sources(
    table: pd.DataFrame, sources: list[np.ndarray], duplicates: np.ndarray
) -> Iterator[tuple[bool, np.ndarray]]:
    """Yield edges between the rows of different sources with equal ids, and whether they are certain."""
    ids, keys = get_id_columns(table), normalize_id_columns(table)
    collections = _connect_sources(keys, sources, duplicates)
    for first, second, name, other_name in _pair_source_columns(keys, sources):
        first_keys, second_keys = keys[name][sources[first]], keys[other_name][sources[second]]
        rows = np.r_[sources[first], sources[second]]
        values = pd.Series(np.r_[first_keys, second_keys], dtype=object)
        codes = np.where(values.isin(set(first_keys) & set(second_keys)), encode_text(values), -1)
        texts = np.r_[ids[name][sources[first]], ids[other_name][sources[second]]]
        local_codes = [
            code
            for code, text in zip(codes[codes >= 0], texts[codes >= 0], strict=True)
            if not is_global_id(text)
        ]
        is_local = np.isin(codes, local_codes) & (collections[first] != collections[second])
        yield True, build_edges(np.where(is_local, -1, codes), rows)
        yield False, build_edges(np.where(is_local, codes, -1), rows)


def _reject_unclear_ids(table: pd.DataFrame, components: np.ndarray, edges: np.ndarray) -> None:
    sources = table["source"].to_numpy()
    starts, ends = edges
    is_unclear = (components[starts] != components[ends]) & (sources[starts] != sources[ends])
    left, right = edges[:, is_unclear]
    # Each pair of groups counts once.
    pairs = np.unique(components[[left, right]], axis=1, return_index=True)[1]
    sexes, ages = table["sex"].to_numpy(), table["age"].to_numpy(float)
    left, right = left[pairs], right[pairs]
    age_differences = np.abs(ages[left] - ages[right])
    is_known = (sexes[left] != "") & (sexes[right] != "") & ~np.isnan(age_differences)
    agrees = ((sexes[left] == sexes[right]) & (age_differences <= MAX_AGE_DIFFERENCE))[is_known]
    if len(agrees) >= MIN_COMPARED_PATIENTS and agrees.mean() >= MIN_AGREEING_FRACTION:
        images = table["image"].to_numpy()
        raise InputError(
            f"'{sources[right[0]]}' and '{sources[left[0]]}' have equal ids, sexes and ages, as for "
            f"'{images[right[0]]}' and '{images[left[0]]}'. Pass --same-collection if equal ids are the same "
            "patient, or --no-same-collection if each data set assigns its own ids."
        )
