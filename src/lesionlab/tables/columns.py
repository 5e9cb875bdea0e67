"""Column roles (image id, label, patient and so on) and the header names that identify them."""

import re
from collections import Counter
from functools import lru_cache

import pandas as pd

from lesionlab.errors import InputError
from lesionlab.tables.normalization import casefold_text, format_values, normalize_words

# Compared with the result of `normalize_column_name`. Earlier aliases take priority.
_ALIAS_LISTS = {
    "image": "image imageid isicid imagename imgid img imgname photoid photo picture imageno imagenumber",
    "path": "path imagepath filepath imgpath filename file imagefile imagefilename fname photofile",
    "label": "dx diagnosis label class diagnostic finaldiagnosis histology histopathology pathology"
    " groundtruth truth classname category disease diagnose",
    "malignancy": "target benignmalignant diagnosis1 malignant malignancy ismalignant melanoma",
    "patient": "patientid patient patientno patientnr patientnumber patientcode patid pid subjectid subject"
    " participantid participant mrn",
    "lesion": "lesionid lesion lesionno lesionnr lesionnumber",
    "link": "groupid group caseid case",
    "age": "age ageapprox ageapproximate ageyears ageinyears patientage ageatdiagnosis"
    " ptage patage subjectage alter edad idade leeftijd"
    " eta wiek alder lebensalter patientenalter возраст 年龄 年齢 ageatbiopsy ageatvisit ageatexcision",
    "sex": "sex gender patientsex patientgender ptsex patsex subjectsex geschlecht sexe sexo sesso geslacht",
    "site": "site anatomsitegeneral anatomsitegeneralchallenge localization localisation anatomsite"
    " anatomicsite anatomicalsite bodysite lesionsite bodypart bodylocation lesionlocation lokalisation"
    " location region",
    "part": "split part partition subset set datasplit",
    "image_type": "imagetype modality",
}
_ALIASES_BY_ROLE = {role: tuple(aliases.split()) for role, aliases in _ALIAS_LISTS.items()}
_ROLE_BY_ALIAS = {alias: role for role, aliases in _ALIASES_BY_ROLE.items() for alias in aliases}


def split_column_name(name: str) -> list[str]:
    """Return the lower-case words of `name`, without a bracketed suffix such as `(years)`."""
    name = re.sub(r"(?<=\S)\s*[(\[].*?[)\]]", "", name)
    return normalize_words(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)).split()


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return the words of `split_column_name` without spaces."""
    return "".join(split_column_name(name))


def get_column_role(name: str) -> str | None:
    """Return the role that the header `name` identifies, or None if it is not a known alias."""
    return _ROLE_BY_ALIAS.get(normalize_column_name(name))


def find_role_columns(table: pd.DataFrame, role: str) -> list[str]:
    """Return the names of the columns of `table` that have `role`, highest priority first.

    If there are none, a prefix that at least half of the headers share, such as `midas_`, is ignored.
    """
    aliases = _ALIASES_BY_ROLE[role]
    keys = {name: key for name in table if (key := normalize_column_name(name)) in aliases}
    # MIDAS's `midas_melanoma` is the patient's history.
    keys = keys or {
        name: key for name, key in _strip_prefix(table).items() if key in aliases and key != "melanoma"
    }
    return sorted(keys, key=lambda name: aliases.index(keys[name]))


def _strip_prefix(table: pd.DataFrame) -> dict[str, str]:
    """Return the normalized rest of each header that starts with the longest prefix of half the headers."""
    words = {name: split_column_name(name) for name in table}
    counts = Counter(
        tuple(name_words[:length]) for name_words in words.values() for length in range(1, len(name_words))
    )
    shared = [prefix for prefix, count in counts.items() if count >= max(2, len(words) / 2)]
    shared.sort(key=len)
    prefix = list(shared[-1]) if shared else []
    # `lesion_age` is not the patient's age, and `diagnosis_class` is not a prefixed `class`.
    if not prefix or get_column_role("".join(prefix)) not in (None, "patient"):
        return {}
    return {
        name: "".join(name_words[len(prefix) :])
        for name, name_words in words.items()
        if name_words[: len(prefix)] == prefix
    }


def find_level_columns(table: pd.DataFrame, prefix: str, max_level: int) -> list[str]:
    """Return the ISIC Archive's hierarchy columns in `table`, most general first.

    With `prefix` "diagnosis" and `max_level` 3, these are `diagnosis_1` to `diagnosis_3`.
    """
    names = {normalize_column_name(name): name for name in table}
    return [names[key] for level in range(1, max_level + 1) if (key := f"{prefix}{level}") in names]


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the column of `table` that matches the user-supplied `name`, or None.

    An exact match takes priority over a case-insensitive one, and that over a normalized one.
    """
    for normalize in (str, casefold_text, normalize_column_name):
        for column in table:
            if normalize(column) == normalize(name):
                return column
    return None


def require_column(tables: list[pd.DataFrame], name: str | None, option: str, source_name: str) -> None:
    """Check that a column named by a command-line option exists.

    Args:
        tables: The tables to search.
        name: The option's value. Nothing is checked if it is None or empty.
        option: The option's flag, for the error message.
        source_name: The name of the data, for the error message.

    Raises:
        InputError: No table has the column.
    """
    if name and not any(find_column(table, name) for table in tables):
        columns = dict.fromkeys(column for table in tables for column in table)
        fix = f"Use one of {format_values(columns, 30)}." if columns else "Pass a table with --labels."
        raise InputError(f"{source_name} has no column '{name}' for {option}. {fix}")
