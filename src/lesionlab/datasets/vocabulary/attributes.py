"""Parsing of manually entered age, sex and body site."""

import math
import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from lesionlab.datasets.vocabulary.sites import SITES, parse_site
from lesionlab.images.dicom import UNITS_PER_YEAR, is_dicom, read_tags
from lesionlab.options import ReadOptions
from lesionlab.tables.columns import find_column, find_level_columns, find_role_columns, normalize_column_name
from lesionlab.tables.normalization import format_values, map_distinct, normalize_cell, normalize_words

ATTRIBUTES = ("age", "sex", "site")

_NUMBER = r"\d+(?:[.,]\d+)?(?:e[+-]?\d+)?"
_AGE = re.compile(
    rf"""
    (?:[<>~\u2264\u2265=]|over|under|about|around|approx(?:imately|\.)?|circa|ca?\.?|aged?|\s)*
    (?P<low>{_NUMBER}) (?:\s*(?:-|\u2013|to)\s*(?P<high>{_NUMBER}))?
    (?:[\W_]*(?P<unit>
        mo | we | (?:mths?|wks?|days?|d)(?![^\W_])
        | (?<=^0\d\d)[mw]\Z  # A single m or w may be the sex, as in 45 M, so only DICOM's 006M is a unit.
    ))?
    \D*
    """,
    re.VERBOSE,
)
MAX_AGE = 120
_AMBIGUOUS_SITE_NAMES = ("site", "location", "region")
_SEXES = {
    **dict.fromkeys(("m", "male", "man", "masculine", "mannlich", "homme", "masculino"), "male"),
    **dict.fromkeys(("h", "hombre", "varon", "homem", "maschio"), "male"),
    **dict.fromkeys(("mujer", "mulher", "feminino", "femmina", "vrouw"), "female"),
    **dict.fromkeys(("f", "female", "woman", "feminine", "w", "weiblich", "femme", "femenino"), "female"),
}


def parse_age(text: str) -> float:
    """Parse `text` as an age in years. Return NaN if it is not an age or exceeds 120.

    `85+` is 85, `40-49` is its midpoint, `45,5` is 45.5 and `6 months` is 0.5.
    """
    match = _AGE.fullmatch(unicodedata.normalize("NFKC", text).lower().lstrip("'"))
    if not match:
        return math.nan
    bounds = [float(number.replace(",", ".")) for number in match.group("low", "high") if number]
    years = sum(bounds) / len(bounds) / UNITS_PER_YEAR[(match["unit"] or "")[:1].upper()]
    return years if years <= MAX_AGE else math.nan


def parse_sex(text: str) -> str:
    """Return `male` or `female` for `text`, or `""` if it is not recognized."""
    return _SEXES.get(normalize_words(text), "")


def find_attributes(
    table: pd.DataFrame, options: ReadOptions | None = None
) -> dict[str, tuple[pd.Series, str]]:
    """Return the unparsed values and the column name for each of the `ATTRIBUTES` that `table` has.

    `age_column`, `sex_column` or `site_column` in `options` replaces the detection of that attribute.
    """
    attributes = {}
    for role in ATTRIBUTES:
        # A clinic's name must not become a model input: it predicts who was referred, not the diagnosis.
        names = [
            name
            for name in find_role_columns(table, role)
            if normalize_column_name(name) not in _AMBIGUOUS_SITE_NAMES or _contains_body_sites(table[name])
        ]
        if names:
            name = max(names, key=lambda name: role == "site" and _contains_body_sites(table[name]))
            attributes[role] = map_distinct(table[name], normalize_cell), name
    if names := find_level_columns(table, "anatomsite", 5):
        hierarchy = table[names[0]].str.cat(table[names[1:]], sep=" ").str.strip()
        sites, name = attributes.get("site", (hierarchy, names[0]))
        attributes["site"] = sites.where(sites != "", hierarchy), name
    for role in ATTRIBUTES:
        if option := (options or {}).get(f"{role}_column"):
            attributes.pop(role, None)
            if match := find_column(table, str(option)):
                attributes[role] = map_distinct(table[match], normalize_cell), match
    if "sex" in attributes:
        attributes["sex"] = _expand_sex_initials(*attributes["sex"]), attributes["sex"][1]
    return attributes


def _expand_sex_initials(cells: pd.Series, name: str) -> pd.Series:
    """Spell out the initials in the sex column `name` whose meaning depends on the language."""
    initials = {*map(normalize_words, cells.unique())} & {"f", "h", "m", "v", "w"}
    if initials == {"h", "m"} or (initials == {"m", "v"} and normalize_column_name(name) == "sexo"):
        sexes = {"h": "male", "v": "male", "m": "female"}  # Hombre, varón and mujer.
    elif normalize_column_name(name) == "geslacht":
        sexes = {"v": "female"}
    else:
        return cells
    return map_distinct(cells, lambda cell: sexes.get(normalize_words(cell), cell))


def _contains_body_sites(column: pd.Series) -> bool:
    sites = [site for site in map(parse_site, column.unique()[:50]) if site]
    return 4 * sum(site in SITES for site in sites) >= max(len(sites), 1)


def fill_from_dicom(table: pd.DataFrame, roles: Sequence[str]) -> list[str]:
    """Fill the empty cells of the columns `roles`, in place, from the DICOM files in `table["path"]`.

    Returns:
        One note for the user if there are DICOM files, else an empty list.
    """
    dicom_rows = table.index[table["path"].map(is_dicom).astype(bool)]
    if not len(dicom_rows):
        return []
    tags = pd.DataFrame([read_tags(path) for path in table["path"][dicom_rows]], index=dicom_rows)
    for role in roles:
        empty_rows = dicom_rows[table[role][dicom_rows] == ""]
        table.loc[empty_rows, role] = map_distinct(tags[role][empty_rows], normalize_cell)
    role_list = f"{', '.join(roles[:-1])} and {roles[-1]}"
    return [f"Filled missing {role_list} from the tags of {len(dicom_rows):,} DICOM files."]


def parse_attributes(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the parsed `ATTRIBUTES` columns of the text `table`, and notes on unrecognized values."""
    parsed = pd.DataFrame(
        {
            "age": map_distinct(table["age"], parse_age).astype(float),
            "sex": map_distinct(table["sex"], parse_sex).astype(str),
            "site": map_distinct(table["site"], parse_site).astype(str),
        }
    )
    notes = []
    for role, is_missing in (("age", parsed["age"].isna()), ("sex", parsed["sex"] == "")):
        unrecognized = table[role][is_missing & (table[role] != "")]
        if len(unrecognized):
            notes.append(
                f"Treated {role} as missing in {len(unrecognized):,} rows with unrecognized values: "
                f"{format_values(unrecognized.unique(), 4)}."
            )
    return parsed, notes
