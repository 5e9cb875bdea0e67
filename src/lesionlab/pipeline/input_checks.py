"""`--inputs`: finding the named columns, and refusing those that must not be model inputs."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lesionlab.auditing.leakage import BLANK, find_label_leakage_columns
from lesionlab.datasets.identity.columns import find_id_columns
from lesionlab.datasets.input_values import collect_input_values, find_input_columns
from lesionlab.datasets.vocabulary.attributes import find_attributes
from lesionlab.errors import InputError
from lesionlab.model.input_columns import (
    compute_category_key,
    create_input_column,
    describe_mixed_units,
    parse_input_values,
)
from lesionlab.model.manifest import InputColumn
from lesionlab.pipeline.cohort import Cohort
from lesionlab.pipeline.partition import Partition
from lesionlab.runtime.progress import log
from lesionlab.tables.columns import find_column, get_column_role, normalize_column_name, require_column

MAX_CATEGORY_COUNT = 50
MAX_EXPLAINED_ENTROPY = 0.75
"""A measurement explains this much of a balanced label's entropy at an AUC of about 0.98."""
MAX_DETERMINED_FRACTION = 0.25
"""Of the rows, whose category leaves only one class. `dx_type` determines 37% of HAM10000."""
_POST_DIAGNOSIS_NAME = re.compile(
    r"dxtype|diagnosisconfirmtype|concomitantbiopsy|biops[iy]?ed|melthickmm|melmitoticindex"
    r"|breslow\w*|clarks?level|invasionthickness\w*"
)
"""Columns that are filled in only after a decision to biopsy, whatever a small sample shows."""


def resolve_input_names(cohort: Cohort, names: Sequence[str]) -> list[str]:
    """Return the table's spelling of each of `names`, without age, sex and site, which are always read.

    Raises:
        InputError: The table has no such column.
    """
    user_columns = cohort.dataset.columns
    resolved: list[str] = []
    for name in names:
        require_column([user_columns], name, "--inputs", cohort.name)
        column = find_column(user_columns, name) or name
        if not set(find_input_columns(user_columns, column)) & set(resolved):
            resolved.append(column)
    attribute_names = [name for _, name in find_attributes(user_columns).values()] if resolved else []
    return [name for name in resolved if name not in attribute_names]


def check_inputs(partition: Partition, names: Sequence[str]) -> None:
    """Check that the columns `names` can be inputs of a model of `partition`, and log how they are read.

    Raises:
        InputError: A column is absent, constant, an identifier, free text or in mixed units, or reveals
            the label.
    """
    cohort, rows = partition.cohort, np.flatnonzero(partition.splits != "")
    resolved_names = resolve_input_names(cohort, names)
    if len(resolved_names) < len(set(names)):
        log.info("--inputs need not name age, sex or site: the model uses them if they help.")
    input_values = collect_input_values(cohort.dataset.columns.iloc[rows], resolved_names)
    for name in resolved_names:
        texts = [row.get(name, "") for row in input_values]
        column = create_input_column(name, texts, cohort.groups[rows])
        if cause := describe_mixed_units(column, texts):
            raise InputError(f"{cohort.name}: column '{name}' {cause}.")
        values = pd.Series(
            ["" if value is None else str(value) for value in parse_input_values(column, texts)], dtype=object
        )
        if cause := _find_unusable_cause(column, texts, values) or _find_leakage_cause(
            column, values, partition, rows
        ):
            raise InputError(f"{cohort.name}: column '{name}' {cause}. Remove it from --inputs.")
        kind = "numbers" if column.kind == "numeric" else f"{len(column.categories)} categories"
        log.info(
            "Input %s: %s; missing, rare or unrecognized in %d of %d rows.",
            name,
            kind,
            (values == "").sum(),
            len(values),
        )


def _find_unusable_cause(column: InputColumn, texts: Sequence[str], values: pd.Series) -> str | None:
    keys = pd.Series([*map(compute_category_key, texts)], dtype=object)
    if keys.nunique() < 2:
        return "has the same value in every row" if keys.any() else "has no values"
    id_columns = find_id_columns(pd.DataFrame({column.name: texts}, dtype=object))
    has_many_values = 5 * keys.nunique() > len(keys)
    if get_column_role(column.name) in ("image", "path") or any(
        ids.is_certain or has_many_values for ids in id_columns
    ):
        return "is an identifier, which a model must not store"
    if len(column.categories) > MAX_CATEGORY_COUNT or 2 * (values != "").sum() < (keys != "").sum():
        return (
            "is free text or an identifier, which a model must not store: an input needs numbers in one "
            f"unit, or up to {MAX_CATEGORY_COUNT} categories that each occur in several patients"
        )
    return None


def _find_leakage_cause(
    column: InputColumn, values: pd.Series, partition: Partition, rows: np.ndarray
) -> str | None:
    """Return how `values` reveal the label. `audit` lists merely strong predictors too, so it is stricter."""
    if _POST_DIAGNOSIS_NAME.fullmatch(normalize_column_name(column.name)):
        return "gives the label away: it is known only after the decision to biopsy"
    labels, groups = partition.cohort.labels[rows], partition.cohort.groups[rows]
    malignant = partition.malignant_classes or []
    columns = pd.DataFrame({"value": values, "presence": values.where(values == "", "recorded")})
    if column.kind == "numeric":
        # Quantile bins would merge a dominant value, such as a thickness of 0, with its neighbours.
        columns["mode"] = (values == values.mode()[0]).astype(str)
    complete_targets = [labels, np.isin(labels, malignant)]
    for index, target in enumerate([*complete_targets, *(labels == name for name in malignant)]):
        # The prefix keeps a copy of the label from being skipped as the label column itself.
        findings = find_label_leakage_columns(
            columns, np.char.add("class ", target.astype(str)).astype(object), groups
        )
        for finding in findings.itertuples():
            if finding.explained >= MAX_EXPLAINED_ENTROPY:
                return f"gives the label away: it alone removes {finding.explained:.0%} of the uncertainty"
            determined_count = sum(count for value, _, count in finding.sure_values if value != BLANK)
            if index >= len(complete_targets) or not determined_count:
                continue
            if column.kind == "numeric" and finding.column == "presence":
                return "gives the label away: it is recorded for one outcome only"
            if column.kind == "categorical" and determined_count >= MAX_DETERMINED_FRACTION * len(rows):
                return f"gives the label away: it settles {determined_count / len(rows):.0%} of the labels"
    return None
