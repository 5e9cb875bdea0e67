"""The vocabulary of diagnoses: it matches classes across data sets and never renames them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from lesionlab.errors import InputError
from lesionlab.options import Names, split_names
from lesionlab.tables.normalization import casefold_text, format_values, normalize_words, parse_boolean


@dataclass(frozen=True)
class Diagnosis:
    """An entry of `VOCABULARY`. Its patterns are matched against the result of `normalize_words`."""

    name: str
    malignant: bool
    synonyms: str
    """A regular expression for whole labels that are equivalent to this diagnosis."""
    subtypes: str = ""
    """A regular expression for words that identify a longer label as a subtype."""
    parents: tuple[str, ...] = ()
    """The codes of the classes that substitute for this one if a model lacks it, closest first."""


VOCABULARY = {
    "mel": Diagnosis(
        "Melanoma", True, "mm|(malignant |malignes )?melanom[ae]?s?", "melanoma|lentigo maligna"
    ),
    "bcc": Diagnosis(
        "Basal cell carcinoma",
        True,
        "basaliom[ae]?|basal cell carcinomas",
        "basal ?cell (carcinoma|cancer)|bcc",
    ),
    "scc": Diagnosis(
        "Squamous cell carcinoma",
        True,
        "sqcc|iec|intraepithelial carcinoma",
        "squamous ?cell (carcinoma|cancer)|scc|bowens?",
        ("sccka", "akiec"),
    ),
    "ka": Diagnosis("Keratoacanthoma", True, "keratoa[ck]anthom(as?|e)?", "", ("sccka", "scc", "akiec")),
    "sccka": Diagnosis(
        "Squamous cell carcinoma or keratoacanthoma",
        True,
        "(scc|squamous cell carcinoma) (and |or )?(ka|keratoacanthoma)",
        "",
        ("scc", "akiec"),
    ),
    "ak": Diagnosis(
        "Actinic keratosis",
        True,
        "ack|(solar or )?(actinic|solar) keratos[ie]s",
        "(actinic|solar) keratos[ie]s",
        ("akiec",),
    ),
    "akiec": Diagnosis(
        "Actinic keratosis or intraepithelial carcinoma",
        True,
        "actinic keratos[ie]s (and |or )?(intraepithelial carcinoma|bowen).*",
    ),
    "nv": Diagnosis(
        "Melanocytic nevus", False, "nev|moles?|(melanocytic |benign |common )?na?ev(us|i)", "na?ev(us|i)"
    ),
    "bkl": Diagnosis("Benign keratosis", False, "(pigmented )?benign keratos[ie]s( like lesions?)?"),
    "sk": Diagnosis(
        "Seborrheic keratosis",
        False,
        "sek|seb ?k|seborrho?eic keratos[ie]s",
        "seborrho?eic (keratos[ie]s|wart)",
        ("bkl",),
    ),
    "sl": Diagnosis("Solar lentigo", False, "lentigo( nos)?", "(solar|senile|actinic) lentigo", ("bkl",)),
    "lplk": Diagnosis("Lichenoid keratosis", False, "lichen planus like keratosis", "", ("bkl",)),
    "df": Diagnosis("Dermatofibroma", False, "histiocytoma", "dermatofibromas?"),
    "vasc": Diagnosis(
        "Vascular lesion",
        False,
        "vascular( skin)?( lesions?)?|benign soft tissue proliferations vascular",
        "(ha?em)?angiomas?|angiokeratomas?|pyogenic granuloma",
    ),
    "inf": Diagnosis(
        "Inflammatory or infectious disease",
        False,
        "inflammatory (and |or )?infectious( diseases?| conditions?)?",
    ),
    "ben_oth": Diagnosis("Other benign lesion", False, "ben oth|benign other|other benign"),
    "mal_oth": Diagnosis("Other malignant lesion", True, "mal oth|malignant other|other malignant"),
    "benign": Diagnosis(
        "Benign", False, "ben|benigne|benign no diagnosis|(non|not) ?(malignant|cancer|cancerous)"
    ),
    "malignant": Diagnosis("Malignant", True, "mal|maligne?|malignant no diagnosis|cancer|cancerous"),
}

_NEGATED_OR_UNCERTAIN = re.compile(
    r"\b(non|not|no|vs|versus|exclude|rule out|r o|suspected|suspicious|possible)\b"
)
_QUALIFIER = re.compile(r"[?+*]|-\)?$")
_APPROXIMATE_SYNONYM = re.compile(r"iec|intraepithelial carcinoma|lentigo( nos)?|(common|benign) na?ev(us|i)")
"""Labels that match a model's class, but that a table may distinguish from that class."""
_IN_SITU = re.compile(r"\b(in situ|bowens?|iec|intraepithelial)\b")
_OTHER_MALIGNANT = re.compile(r"^malignant|carcinoma|sarcoma|lymphoma|metastasis")
_OTHER_BENIGN = re.compile(
    r"^benign|^(normal|healthy|scar|wart|verruca|cyst|skin tag|acrochordon|neurofibroma|lentigo simplex)$"
    r"|cafe au lait|sebaceous hyperplasia|ink spot lentigo"
)


@lru_cache(maxsize=4096)
def _get_exact_code(label: str) -> str | None:
    """Return the key of `VOCABULARY` for which `label` is a synonym. Subtypes do not match."""
    text = normalize_words(label).removesuffix(" nos")
    for code, diagnosis in VOCABULARY.items():
        if text in (code, normalize_words(diagnosis.name)) or re.fullmatch(diagnosis.synonyms, text):
            return code
    return None


@lru_cache(maxsize=4096)
def get_diagnosis_code(label: str) -> str | None:
    """Return the key of `VOCABULARY` for `label`, which may be a synonym or a subtype.

    The result is None if `label` is unknown, negated or uncertain, or names two diseases.
    """
    if code := _get_exact_code(label):
        return code
    text = normalize_words(label)
    if _NEGATED_OR_UNCERTAIN.search(text):
        return None
    codes = [
        code
        for code, diagnosis in VOCABULARY.items()
        if diagnosis.subtypes and re.search(rf"\b({diagnosis.subtypes})\b", text)
    ]
    return codes[0] if len(codes) == 1 else None


def is_malignant(label: str) -> bool | None:
    """Return whether `label` is a malignant diagnosis, or None if the vocabulary does not determine it."""
    if code := get_diagnosis_code(label):
        return VOCABULARY[code].malignant
    text = normalize_words(label)
    if _NEGATED_OR_UNCERTAIN.search(text):
        return None
    if _OTHER_BENIGN.search(text):
        return False
    return True if _OTHER_MALIGNANT.search(text) else None


def is_indeterminate(label: str) -> bool:
    """Return whether `label` starts with "indeterminate" or "uncertain"."""
    return normalize_words(label).startswith(("indeterminate", "uncertain"))


def is_qualified(label: str) -> bool:
    """Return whether `label` has a mark that `normalize_words` would drop, as `melanoma?` and `A+` do."""
    return bool(_QUALIFIER.search(label))


def get_binary_code(label: str) -> str | None:
    """Return `benign` or `malignant` if `label` states only that, without a qualifier; else None."""
    code = get_diagnosis_code(label)
    return code if code in ("benign", "malignant") and not is_qualified(label) else None


def are_boolean_labels(classes: Sequence[str]) -> bool:
    """Return whether `classes` is non-empty and all boolean, as the 0 and 1 of a `target` column are."""
    return bool(classes) and all(parse_boolean(name) is not None for name in classes)


def has_binary_label(labels: Sequence[str]) -> bool:
    """Return whether any of `labels` states only benign or malignant, without a diagnosis."""
    return any(
        get_diagnosis_code(text) in ("benign", "malignant") for text in _translate_booleans(labels).values()
    )


def get_display_name(label: str) -> str:
    """Return the full name of `label`, such as `Melanoma` for `mel`.

    Subtypes and unknown labels are returned unchanged.
    """
    code = _get_exact_code(label)
    return VOCABULARY[code].name if code else label


def get_synonym_key(label: str) -> str:
    """Return a key that is equal for two labels only if they name the same class, as `mel` and `Melanoma` do.

    A subtype, an uncertain diagnosis such as `melanoma?` and an unknown label keep keys of their own.
    """
    words = normalize_words(label)
    if not get_diagnosis_code(label) or is_qualified(label) or _APPROXIMATE_SYNONYM.fullmatch(words):
        return casefold_text(label)
    return _get_exact_code(label) or words


def _translate_booleans(classes: Sequence[str]) -> dict[str, str]:
    """Map each class to `benign` or `malignant` if all classes are boolean, else to itself."""
    if are_boolean_labels(classes):
        return {name: "malignant" if parse_boolean(name) else "benign" for name in classes}
    return {name: name for name in classes}


def infer_malignant_classes(classes: Sequence[str]) -> tuple[str, ...] | None:
    """Return the malignant `classes`, or None unless the malignancy of every class is known."""
    malignancy = {name: is_malignant(text) for name, text in _translate_booleans(list(classes)).items()}
    if not malignancy or None in malignancy.values():
        return None
    return tuple(name for name in malignancy if malignancy[name])


def select_malignant_classes(classes: Sequence[str], declared: Sequence[str] | None) -> list[str] | None:
    """Return the `classes` that are in `declared`, or that are malignant by name if `declared` is None.

    The result is None unless there is at least one malignant and one benign class.
    """
    candidates = infer_malignant_classes(classes) if declared is None else declared
    malignant = [name for name in classes if name in (candidates or ())]
    return malignant if 0 < len(malignant) < len(classes) else None


def match_classes(labels: Sequence[str], model_classes: Sequence[str]) -> dict[str, str | None]:
    """Map each of `labels` to the equivalent one of `model_classes`, else to a broader one, else to None."""
    label_texts = _translate_booleans(list(dict.fromkeys(labels)))
    class_texts = _translate_booleans(list(model_classes))

    def match_label(label: str) -> str | None:
        for normalize in (str, casefold_text, normalize_words):
            matches = [name for name in class_texts if normalize(name) == normalize(label)]
            if len(matches) == 1:
                return matches[0]
        code, malignant = get_diagnosis_code(label_texts[label]), is_malignant(label_texts[label])
        parent_codes = VOCABULARY[code].parents if code else ()
        if _IN_SITU.search(normalize_words(label)):
            # MILK10k's SCCKA is invasive; its AKIEC includes the carcinomas in situ.
            parent_codes = tuple(sorted(parent_codes, key=lambda parent: parent == "sccka"))
        binary_code = None if malignant is None else "malignant" if malignant else "benign"
        for candidate_code in filter(None, (code, *parent_codes, binary_code)):
            # A subtype such as "blue nevus" never substitutes for the disease or for another subtype.
            for name, text in class_texts.items():
                if _get_exact_code(text) == candidate_code:
                    return name
        return None

    return {label: match_label(label) for label in label_texts}


def resolve_class_names(names: Names | None, classes: Sequence[str], option: str) -> list[str]:
    """Resolve the class names given to a command-line option.

    Args:
        names: Class names or their synonyms. A known diagnosis may be absent from the data.
        classes: The classes of the data.
        option: The option's flag, for error messages.

    Returns:
        The matching classes, in the order of `classes`.

    Raises:
        InputError: A name is neither a class nor a known diagnosis, or no class matches.
    """
    resolved: list[str] = []
    tokens = split_names(names)
    while tokens:
        # A class name may contain commas, as "Melanoma, NOS" does, so the longest match is tried first.
        for token_count in range(len(tokens), 0, -1):
            key = casefold_text(",".join(tokens[:token_count]))
            if matches := [name for name in classes if casefold_text(name) == key]:
                break
        else:
            code = _get_exact_code(tokens[0])
            if not code:
                raise InputError(
                    f"{option}: '{tokens[0]}' is not a class of the data. "
                    f"Choose from {format_values(classes)}."
                )
            matches = [
                name
                for name in classes
                if (class_code := get_diagnosis_code(name))
                and code in (class_code, *VOCABULARY[class_code].parents)
            ]
        resolved += matches
        tokens = tokens[token_count:]
    if not resolved:
        raise InputError(f"{option} matches no class of the data. Choose from {format_values(classes)}.")
    return [name for name in classes if name in resolved]
