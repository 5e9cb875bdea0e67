"""Body sites, at the finest level common to all the public data sets."""

import re
import unicodedata

from lesionlab.tables.normalization import normalize_cell, normalize_words

# The first match wins, so that "palm of hand" is not an arm and "back of hand" is not the back.
SITES = {
    "palms/soles": "palms?|soles?|palmar|plantar|palmoplantar|acral|heel",
    "oral/genital": "oral|mouth|tongue|gingiva|tooth|palate|palatoglossal|uvula|(oro)?pharynx"
    "|(ano)?genital(s|ia)?|vulva[lr]?|vaginal?|labi(a|um)|clitoris|urethral?|penis|prepuce|scrotum"
    "|anus|perianal|perineum",
    "head/neck": "head|neck|headneck|face|scalp|ears?|nose|cheek|forehead|temple|chin|lips?|eyelid|jaw(line)?"
    "|eyes?|eyebrow|eyelash|canthus|cornea|iris|retina|sclera|conjunctiva"
    "|ala nasi|infraalar|nasolabial|philtrum|submental|submandibular|nuchal|occipital|parietal|temporal"
    "|(anti)?tragus|intertragal|(anti)?helix|concha|pinna|auditory canal|(pre|post|retro)auricular",
    "upper extremity": "upper ?(extremity|extremities|limbs?)|(fore|upper)?arms?|hands?|fingers?|thumb|wrist"
    "|elbow|antecubital|shoulder",
    "lower extremity": "lower ?(extremity|extremities|limbs?)|legs?|thigh|knee|popliteal|calf|shin|ankle"
    "|foot|feet|toes?",
    "torso": "torso|trunk|back|chest|abdomen|breast|flank|thorax|buttocks?|axilla|groin|areola|nipple"
    "|(epi|hypo)gastric|umbilicus|inguinal|gluteal|infraclavicular|paraspinal|sternal",
}
_UNLOCALIZED_TERMS = ("skin", "hair")
"""The terms of DICOM CID 4029 that name a tissue instead of a site."""


def parse_site(text: str) -> str:
    """Return the key of `SITES` that `text` matches, else `text` in lower case.

    The result is `""` if `text` is missing, or is only `skin` or `hair`.
    """
    words = normalize_words(text)
    if words in _UNLOCALIZED_TERMS:
        return ""
    matching_sites = (site for site, pattern in SITES.items() if re.search(rf"\b({pattern})\b", words))
    return next(matching_sites, " ".join(unicodedata.normalize("NFC", normalize_cell(text)).lower().split()))
