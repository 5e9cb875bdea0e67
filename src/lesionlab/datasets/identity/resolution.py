"""Resolving all id columns of a data set into the identity columns of `Dataset.table`."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionlab.datasets.identifiers import SHARED_LINK_PREFIX, format_other_ids, scope_lesion_ids
from lesionlab.datasets.identity.columns import IdColumn, encode_ids
from lesionlab.datasets.identity.components import build_edges, connect_rows, encode_text, format_codes
from lesionlab.datasets.identity.distribution import has_few_rows_per_value, has_split_units, is_contiguous
from lesionlab.datasets.identity.headers import is_cluster_header
from lesionlab.datasets.identity.inference import infer_id_columns

_MAX_SMALL_UNIT = 4
"""So many rows, or patients, may share any id."""
_MAX_MISTYPED_FRACTION = 0.2
"""If no more of the lesions have several patient ids, those ids name one patient."""


class Identities(NamedTuple):
    """The result of `resolve_identities`."""

    table: pd.DataFrame
    """`patient`, `lesion`, `case`, `other_ids` and `link`, as `Dataset` describes them."""
    is_undetermined: np.ndarray
    """The rows whose lesion number could be any patient's."""
    notes: list[str]


class _Ids(NamedTuple):
    """An id column with an integer code per row, -1 where it is empty."""

    column: IdColumn
    codes: np.ndarray
    is_sorted: bool = False
    """Whether the table has each value on consecutive rows."""

    def select_rows(self, mask: np.ndarray) -> _Ids:
        """Return the column with the rows outside `mask` emptied."""
        column = self.column._replace(values=self.column.values.where(mask, ""))
        return _Ids(column, np.where(mask, self.codes, -1), self.is_sorted)


class _Sharing(NamedTuple):
    """How the values of a column are shared among owners, which are patients or cases."""

    owner_counts: np.ndarray
    """For each row, the number of owners that have its value."""
    total_owner_count: int
    shared_fraction: float
    """Of the distinct (owner, value) pairs, those whose value has another owner too."""
    varies_within_owner: bool

    @property
    def has_common_value(self) -> bool:
        """Whether most owners have one value, as they have the first of a number that restarts."""
        return bool(self.owner_counts.max(initial=0) > max(1, self.total_owner_count / 2))


def resolve_identities(
    columns: Sequence[IdColumn],
    user_columns: pd.DataFrame,
    sexes: pd.Series,
    sources: pd.Series,
    row_order: np.ndarray,
) -> Identities:
    """Decide which rows each id column joins.

    Every column joins the rows with equal ids, except one that restarts for each patient or that has too
    few values to be an id.

    Args:
        columns: The id columns by priority, with one row per image.
        user_columns: The columns in which to look for an unrecognized patient id.
        sexes: The parsed sex of each image.
        sources: The source of each image. Ids join rows only within a source; links join any rows.
        row_order: The image indices in the order of the user's table.

    Returns:
        The identity columns, with one spelling per id.
    """
    row_count, source_codes = len(sources), pd.factorize(sources)[0]
    notes: list[str] = []

    def encode_columns(kind: str, candidates: Sequence[IdColumn] = columns) -> list[_Ids]:
        return [
            _encode_column(column, source_codes, row_order) for column in candidates if column.kind == kind
        ]

    patients = _select_patient_ids(encode_columns("patient"), row_count, notes)
    patient_codes, lesions = _connect_ids(patients, row_count), encode_columns("lesion")
    # Lesion numbers that restart are no evidence: every patient id splits them.
    lesion_codes = _connect_ids([ids for ids in lesions if _has_no_dominant_value(ids.codes)], row_count)
    # A `record_id` or `name` that never repeats may identify the row, and not the patient.
    known_patients = [ids for ids in patients if ids.column.is_certain or _has_repetitions(ids.codes)]
    inferred = infer_id_columns(
        user_columns, _connect_ids(known_patients, row_count), lesion_codes, encode_text(sexes), row_order
    )
    notes += [
        f"Column '{column.name}' behaves like a patient id, so its values join groups." for column in inferred
    ]
    cases = _select_case_ids(encode_columns("case", [*columns, *inferred]), patient_codes, notes)
    lesions, joining_lesions, is_undetermined = _select_lesion_ids(lesions, patients, cases, row_count, notes)

    table = pd.DataFrame(index=sources.index)
    other_ids: dict[str, pd.Series] = {}
    for kind, kind_ids in (("patient", patients), ("lesion", lesions), ("case", cases)):
        table[kind] = kind_ids[0].column.values if kind_ids else ""
        other_ids |= {f"{kind}.{ids.column.name}": ids.column.values for ids in kind_ids[1:]}
    table["other_ids"] = format_other_ids(other_ids, row_count)
    links = [_Ids(column, encode_ids(column.values)) for column in columns if column.kind == "link"]
    links += _link_alternative_ids(patients, cases, source_codes)
    relations = [*patients[1:], *cases, *joining_lesions, *lesions[1:], *links]
    relations = [ids for ids in relations if (ids.codes >= 0).any()]
    if source_codes.any() or len(relations) > 1 or (relations and not cases):
        # Links are complete components, so that they hold when the row that connects two ids is excluded.
        scoped_lesions = _scope_codes(encode_text(scope_lesion_ids(table)), source_codes)
        edges = [
            build_edges(codes) for codes in (scoped_lesions, *(ids.codes for ids in patients + relations))
        ]
        table["link"] = format_codes(
            connect_rows(row_count, edges), SHARED_LINK_PREFIX if source_codes.any() else "link "
        )
    else:
        table["link"] = table["case"]
    if 0 < (missing_count := int(((patient_codes < 0) & ~is_undetermined).sum())) < (~is_undetermined).sum():
        notes.append(f"{missing_count:,} of {row_count:,} images have no patient id.")
    return Identities(table.astype(object), is_undetermined, notes)


def _link_alternative_ids(patients: list[_Ids], cases: list[_Ids], source_codes: np.ndarray) -> list[_Ids]:
    """Return links between equal patient and case ids if no row has both, as with two tables' headers."""
    links = []
    for patient, case in product(patients[:1], cases):
        if not ((patient.codes >= 0) & (case.codes >= 0)).any():
            values = patient.column.values.where(patient.codes >= 0, case.column.values)
            links.append(
                _Ids(
                    IdColumn(case.column.name, "link", values), _scope_codes(encode_ids(values), source_codes)
                )
            )
    return links


def _has_repetitions(codes: np.ndarray) -> bool:
    return bool(np.bincount(codes[codes >= 0]).max(initial=0) > 1)


def _is_coarser_id(ids: _Ids, patient_codes: np.ndarray) -> bool:
    """Return whether `ids` span several `patient_codes` because those number the rows or the lesions.

    A number that restarts for each patient is neither sorted nor rare.
    """
    return (
        (ids.is_sorted or not _has_repetitions(patient_codes))
        and _has_enough_values(ids)
        and _has_no_dominant_value(ids.codes)
        and has_few_rows_per_value(ids.codes)
    )


def _scope_codes(codes: np.ndarray, scopes: np.ndarray) -> np.ndarray:
    """Return codes that are equal only where both `codes` and `scopes` are."""
    return np.where(codes < 0, -1, pd.factorize(codes * (scopes.max(initial=0) + 2) + scopes + 1)[0])


def _encode_column(column: IdColumn, source_codes: np.ndarray, row_order: np.ndarray) -> _Ids:
    """Encode `column`, and replace each id by its most frequent spelling."""
    codes = _scope_codes(encode_ids(column.values), source_codes)
    if column.values[codes >= 0].nunique() != len(np.unique(codes[codes >= 0])):
        counts = pd.DataFrame({"code": codes, "value": column.values}).value_counts().reset_index()
        ranked = counts.sort_values(["count", "value"], ascending=[False, True]).drop_duplicates("code")
        spellings = ranked.set_index("code")["value"].reindex(codes).to_numpy(object)
        column = column._replace(values=pd.Series(spellings, dtype=object))
    return _Ids(column, codes, is_contiguous(codes[row_order]))


def _connect_ids(id_columns: Sequence[_Ids], row_count: int) -> np.ndarray:
    return connect_rows(row_count, [build_edges(ids.codes) for ids in id_columns])


def _measure_sharing(codes: np.ndarray, owners: np.ndarray) -> _Sharing:
    pairs = pd.DataFrame({"code": codes, "owner": owners})[(codes >= 0) & (owners >= 0)].drop_duplicates()
    # The extra last element is the count for the code -1.
    counts = np.bincount(pairs["code"], minlength=codes.max(initial=0) + 2)
    shared_fraction = float((counts[pairs["code"]] > 1).sum() / max(len(pairs), 1))
    return _Sharing(counts[codes], pairs["owner"].nunique(), shared_fraction, not pairs["owner"].is_unique)


def _has_no_dominant_value(codes: np.ndarray) -> bool:
    counts = np.bincount(codes[codes >= 0])
    return bool(counts.max(initial=0) <= max(2, counts.sum() / 5))


def _has_enough_values(ids: _Ids) -> bool:
    """Return whether `ids` are ids, and not a category or a counter such as visit 1, 2 and 3."""
    counts = np.unique(ids.codes[ids.codes >= 0], return_counts=True)[1]
    max_count = counts.max(initial=0)
    if max_count <= _MAX_SMALL_UNIT or len(counts) >= 20:
        return True
    if ids.is_sorted:
        # A few studies or visit numbers may be sorted too.
        return len(counts) > (2 if ids.column.name in ("case", "lesion") else 5)
    return bool(len(counts) > 5 and max_count <= counts.sum() / 4 and counts.mean() <= max(10, len(counts)))


def _describe_few_values(ids: _Ids) -> str:
    return f"Column '{ids.column.name}' has too few values to be an id; --group-column makes it one."


def _select_patient_ids(candidates: list[_Ids], row_count: int, notes: list[str]) -> list[_Ids]:
    selected: list[_Ids] = []
    for ids in candidates:
        patient_codes = _connect_ids(selected, row_count)
        sharing = _measure_sharing(ids.codes, patient_codes)
        has_enough_values = _has_enough_values(ids)
        if not (ids.column.is_certain or has_enough_values or ids.codes.max() > 2):
            notes.append(_describe_few_values(ids))
        elif (
            sharing.shared_fraction > 0.5
            and (ids.column.is_partial_name or not has_enough_values)
            and sharing.owner_counts.max() > 2
        ):
            notes.append(f"Column '{ids.column.name}' repeats across patients, so it does not join them.")
            selected.append(ids.select_rows(patient_codes < 0))
        else:
            # A value that most patients share is a placeholder, as anonymized DICOM files have.
            selected.append(ids.select_rows(sharing.owner_counts <= max(2, sharing.total_owner_count / 2)))
    return [ids for ids in selected if (ids.codes >= 0).any()]


def _select_case_ids(candidates: list[_Ids], patient_codes: np.ndarray, notes: list[str]) -> list[_Ids]:
    """Return `candidates`, in their order, without the values that identify a row only with its patient."""
    selected: dict[int, _Ids] = {}
    for number, ids in sorted(enumerate(candidates), key=lambda item: -item[1].codes.max(initial=0)):
        by_patient = _measure_sharing(ids.codes, patient_codes)
        case_codes = _connect_ids(list(selected.values()), len(patient_codes))
        by_case = _measure_sharing(ids.codes, np.where(patient_codes < 0, case_codes, -1))
        # A number that restarts each year both splits and joins patients, and would chain them all.
        is_widely_shared = (
            by_patient.shared_fraction > 0.5
            and (by_patient.owner_counts.max() > _MAX_SMALL_UNIT or has_split_units(ids.codes, patient_codes))
            and not _is_coarser_id(ids, patient_codes)
        )
        if ids.column.is_forced:
            selected[number] = ids
        elif by_patient.has_common_value or (is_widely_shared and not is_cluster_header(ids.column.name)):
            notes.append(f"Column '{ids.column.name}' repeats across patients, so it does not join them.")
            if _has_enough_values(ids) and _has_no_dominant_value(ids.codes):
                selected[number] = ids.select_rows(patient_codes < 0)
        elif by_case.has_common_value and by_case.varies_within_owner:
            notes.append(f"Column '{ids.column.name}' repeats across cases, so it does not join them.")
        elif ids.column.is_certain or _has_enough_values(ids):
            selected[number] = ids
        else:
            notes.append(_describe_few_values(ids))
    return [ids for _, ids in sorted(selected.items()) if (ids.codes >= 0).any()]


def _name_owners(patients: list[_Ids], cases: list[_Ids], row_count: int) -> pd.Series:
    """Return a name for each row's patient, else for its case, or `""`."""
    names = pd.Series("", range(row_count), dtype=object)
    for ids in [*patients, *sorted(cases, key=lambda ids: ids.codes.max())]:
        prefix = "" if patients and ids is patients[0] else f"{ids.column.name} "
        # A row may lack this id, but share another with a row that has it.
        owners = _connect_ids(patients, row_count) if ids.column.kind == "patient" else ids.codes
        values = ids.column.values.where(ids.codes >= 0)
        values = values.fillna(values.groupby(owners).transform("first"))
        names = names.mask((names == "") & values.notna(), prefix + values.fillna(""))
    return names


def _select_lesion_ids(
    candidates: list[_Ids], patients: list[_Ids], cases: list[_Ids], row_count: int, notes: list[str]
) -> tuple[list[_Ids], list[_Ids], np.ndarray]:
    """Return the lesion columns, those that also join patients, and the rows with an undetermined patient."""
    selected, joining, is_undetermined = [], [], np.zeros(row_count, bool)
    owner_names = _name_owners(patients, cases, row_count) if candidates else pd.Series()
    for ids in candidates:
        by_owner = _measure_sharing(ids.codes, encode_text(owner_names))
        patient_codes = _connect_ids(patients, row_count)
        by_patient = _measure_sharing(ids.codes, patient_codes)
        is_coarser = _is_coarser_id(ids, patient_codes)
        if by_owner.has_common_value or (by_patient.shared_fraction > 0.5 and not is_coarser):
            notes.append("Lesion ids repeat across patients, so they are scoped by patient.")
            has_owner, values = (owner_names != "").to_numpy(), ids.column.values
            # If most rows have no patient, they are kept, and equal lesion numbers join them.
            if 2 * has_owner.sum() > row_count:
                is_undetermined |= ~has_owner & (by_owner.owner_counts > 1)
            values = values.mask(has_owner & (ids.codes >= 0), owner_names + "/" + values)
            codes = _scope_codes(ids.codes, encode_text(owner_names))
            selected.append(_Ids(ids.column._replace(values=values), codes).select_rows(~is_undetermined))
        elif ids.column.is_certain or _has_enough_values(ids) or by_owner.total_owner_count:
            selected.append(ids)
            if 0 < by_patient.shared_fraction <= (1 if is_coarser else _MAX_MISTYPED_FRACTION):
                joining.append(ids)
        else:
            notes.append(_describe_few_values(ids))
    return selected, joining, is_undetermined
