"""Patient ids in image paths, for `--group-pattern`."""

import re
from collections.abc import Sequence

import pandas as pd

from lesionlab.errors import InputError


def extract_patient_ids(relative_paths: Sequence[str], pattern: str, source_name: str) -> pd.Series:
    """Extract a patient id from each path.

    Args:
        relative_paths: Image paths with forward slashes.
        pattern: The value of `--group-pattern`. The id is its group named `patient`, else its first
            group, else the whole match.
        source_name: The name of the data, for error messages.

    Returns:
        One id per path, `""` where the pattern does not match.

    Raises:
        InputError: `pattern` is invalid or matches no path.
    """
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--group-pattern '{pattern}' is not a valid regular expression: {error}. "
            "Pass one such as '(P\\d+)_'."
        ) from error
    group = regex.groupindex.get("patient", min(regex.groups, 1))
    # A pattern that starts with ^ may be intended for the file name.
    matches = (regex.search(path) or regex.search(path.rpartition("/")[2]) for path in relative_paths)
    patients = [match[group] or "" if match else "" for match in matches]
    if not any(patients):
        raise InputError(
            f"--group-pattern '{pattern}' matches no path in {source_name}, such as '{relative_paths[0]}'. "
            "Pass a regular expression with the patient id in parentheses, such as '(P\\d+)_'."
        )
    return pd.Series(patients, dtype=object)
