"""The column headers that name a patient, case or lesion id, in the languages that clinics use."""

import re
import unicodedata
from functools import cache
from typing import Literal, NamedTuple

from lesionlab.tables.columns import split_column_name

type IdKind = Literal["patient", "case", "lesion", "link"]
"""A `case` is any other unit that must stay in one split. A `link` joins rows but identifies nothing."""


class IdHeader(NamedTuple):
    """What a header says about its column."""

    kind: IdKind
    is_certain: bool
    """False if other tables use the header for something else, so that the values must confirm it."""


# The patterns are matched against the words of `split_column_name`.
_NUMBER = "no|nr|n|num|nbr|number|nummer|numero|numer|nro|ids?|номер|番号|编号|号|번호"
_ID = (
    f"(?:{_NUMBER}|code|cod|codigo|codice|kod|key|ref|reference|identifier|identifiant|identificador"
    "|ident|kennung|index|idx|(?:instance ?)?[gu]?uid|hash|pseudonym|pseudo ?id)"
)
_PREPOSITION = "(?: ?(?:of|de|du|del|della|do|da|di|des|der|van|d)(?: la)?)? ?"
_QUALIFIER = r"(?: ?(?:anon\w*|hash\w*|pseudo\w*|new|old|orig\w*|internal|external|\d))?"
_PATIENT = (
    "(?:patient(?:e|en|in|s| s| in)?|pat|pt|pa[cz]iente?|pacj?ent[au]?|potilas|hasta|subject|subj|sujet"
    "|sujeto|soggetto|proband(?:en)?|participante?|teilnehmer|пациента?|患者|病人|환자)"
)
_RECORD_NUMBER = (
    "(?:e?mrn|nhs|chi|nhi|ssn|pid|ipp|nip|nhc|bsn|cpf|cpr|pesel|dni|ahv|svnr|kvnr|e?mpi|uhid|urn|usubjid"
    "|personnummer|codice ?fiscale|prontuario|historia ?clinica|cartella ?clinica|expediente|dossier"
    "|med(?:ical)? ?rec(?:ord)?|social ?security|national ?id|病历|カルテ)"
)
_LESION = "(?:l(?:ae?|e)sione?|lae?sions|lesao|la?esie|病变|病変)"
_NAME = (
    "(?:(?:full ?|last ?|family ?|sur|nach|familien)?name|nom|apellidos?|cognome|(?:achter)?naam|nazwisko)"
)
_FAMILY_NAME = "(?:last ?|family ?|sur|nach|familien)name|apellido|cognome|achternaam|nazwisko"
_GIVEN_NAME = "(?:(?:first ?|given ?|fore|vor)name|prenom|nombre|nome|voornaam|imie)"
_CASE = "(?:case|fall|caso|cas|visit[ae]?|besuchs?|encounter|episode|accession|family|household|症例|病例)"
_EVENT = (
    "(?:stud(?:y|ien?|io)|etude|estud[io]o?|admission|aufnahme|exam(?:en|ination|e)?|untersuchungs?|session"
    "|series?|consult(?:ation|a)?|appointment|screening|enrol+ment|registration|acc)"
)
_SPECIMEN = (
    "(?:specimen|sample|proben?|biops[yi][ea]?|histo(?:logy|logie)?|path(?:o|ology)?|lab|befund|eingangs)"
)


def _build_id_pattern(entity: str, id_word: str = _ID) -> str:
    """Return a pattern for `entity` before or after `id_word`, and after any prefix."""
    return f"(?:.* )?(?:{entity} ?(?:study ?)?{id_word}|{id_word}{_PREPOSITION}{entity}){_QUALIFIER}"


def _build_patient_name_pattern(name: str) -> str:
    return f"(?:(?:.* )?{_PATIENT} ?{name}|{name}{_PREPOSITION}{_PATIENT})"


_RULES: tuple[tuple[str, IdHeader], ...] = (
    ("pat|pt|(?:.* )?nhs", IdHeader("patient", False)),
    (
        f"{_PATIENT}|{_build_id_pattern(_PATIENT)}|(?:.* )?{_RECORD_NUMBER}"
        f"|{_build_id_pattern(_RECORD_NUMBER)}|{_build_patient_name_pattern(_NAME)}",
        IdHeader("patient", True),
    ),
    ("(?:.* )?lesion ?id", IdHeader("lesion", True)),
    ("(?:case|group) ?id", IdHeader("case", True)),
    (
        f"{_NAME}|{_GIVEN_NAME}|{_build_patient_name_pattern(_GIVEN_NAME)}"
        f"|{_NAME} (?:und |et |y |e )?{_GIVEN_NAME}"
        f"|{_GIVEN_NAME} (?:und |et |y |e )?{_NAME}|nombre completo|nome completo|фио|姓名|氏名"
        f"|{_build_id_pattern('(?:record|chart|person(?:en)?|individual|client|donor|insurance|akten?|ur|mr)')}"
        f"|{_PATIENT} ?(?:file|folder|chart)|hosp(?:ital)? ?(?:no|num|number)|person|individual",
        IdHeader("patient", False),
    ),
    (f"{_LESION}|{_build_id_pattern(f'(?:{_LESION}|mole|na?evus|tumou?r)')}", IdHeader("lesion", False)),
    (
        f"{_CASE}|group(?: ?{_ID})?|{_build_id_pattern(f'(?:{_CASE}|{_EVENT})')}"
        f"|{_build_id_pattern(_SPECIMEN, f'(?:{_NUMBER})')}",
        IdHeader("case", False),
    ),
)


def join_header_words(name: str) -> str:
    """Return the words of the header `name`, in the form that header patterns are matched against."""
    # `split_column_name` decomposes Korean syllables.
    return unicodedata.normalize("NFC", " ".join(split_column_name(name.replace("#", " no "))))


@cache
def parse_id_header(name: str) -> IdHeader | None:
    """Return the kind of id that the column header `name` announces, or None if it announces none."""
    if name == "pT":  # The pathological tumour stage.
        return None
    # A bracketed remark may be noise, as in `MRN (old)`, or the subject, as in `ID (patient)`.
    for text in (name, re.sub(r"[()\[\]]", " ", name)):
        words = join_header_words(text)
        for pattern, header in _RULES:
            if re.fullmatch(pattern, words):
                return header
    return None


def is_given_name_header(name: str) -> bool:
    """Return whether the header `name` announces given names, which identify only with a family name."""
    return bool(
        re.fullmatch(
            f"{_GIVEN_NAME}|{_build_patient_name_pattern(_GIVEN_NAME)}", " ".join(split_column_name(name))
        )
    )


def is_name_header(name: str) -> bool:
    """Return whether the header `name` announces family names or full names."""
    return bool(
        re.fullmatch(f"{_NAME}|{_build_patient_name_pattern(_NAME)}", " ".join(split_column_name(name)))
    )


def is_partial_name_header(name: str) -> bool:
    """Return whether the header `name` announces only given names or only family names."""
    return is_given_name_header(name) or bool(re.search(_FAMILY_NAME, join_header_words(name)))


def is_specimen_header(name: str) -> bool:
    """Return whether the header `name` announces a specimen number, which only a biopsied lesion has."""
    return bool(re.fullmatch(_build_id_pattern(_SPECIMEN), join_header_words(name)))


def has_id_word(name: str) -> bool:
    """Return whether the header `name` calls its column a number or code of anything, as `File No` does."""
    return bool(re.fullmatch(rf"(?:.* )?(?:{_ID}|\w+(?:nummer|nr|ziffer)|fileno)", join_header_words(name)))


def is_cluster_header(name: str) -> bool:
    """Return whether the header `name` announces a unit of several patients, such as a family."""
    return bool(re.search("group|family|household", name, re.IGNORECASE))
