"""Merges different spellings of one class name."""

import collections
import re
import unicodedata

from cnn_jax.console import log_info
from cnn_jax.errors import UserError, listing

_CASE_SENSITIVE_NAME = re.compile(r"\w|((\w)\2+)+", re.IGNORECASE)  # letters, and genotypes such as AaBb
_ABBREVIATION_SETS = ({"m", "f"}, {"y", "n"})


def merge_spellings(cells: list[str], label_case: str, source_name: str) -> list[str]:
    """Normalize whitespace and Unicode, and replace case variants by the most frequent one.

    With `label_case="auto"`, words merge, letters and genotypes stay distinct, and others raise UserError.
    """
    normalized = {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in set(cells)}
    names = [normalized[cell] for cell in cells]
    variants = collections.defaultdict(list)
    for name, _ in collections.Counter(names).most_common():
        variants[name.casefold()].append(name)
    if label_case == "auto" and variants.keys() in _ABBREVIATION_SETS:
        label_case = "merge"

    replacements = {
        variant: common
        for common, *others in variants.values()
        for variant in others
        if _should_merge(common, variant, label_case, source_name)
    }
    if replacements:
        merged = listing(f"{variant!r} into {common!r}" for variant, common in replacements.items())
        log_info(f"Merged labels that differ only in case: {merged}. data.label_case=keep separates them.")
    return [replacements.get(name, name) for name in names]


def _should_merge(first: str, second: str, label_case: str, source_name: str) -> bool:
    if label_case != "auto":
        return label_case == "merge"
    if _CASE_SENSITIVE_NAME.fullmatch(first):
        return False
    token_pairs = zip(re.findall(r"[^\W_]+", first), re.findall(r"[^\W_]+", second), strict=False)
    if any(one != other and _is_word(one) and _is_word(other) for one, other in token_pairs):
        return True
    raise UserError(
        f"{source_name} has the labels {first!r} and {second!r}, which may be one class or two. Set "
        "data.label_case to merge or keep."
    )


def _is_word(token: str) -> bool:
    """Return whether case carries no meaning in `token`, as it can in symbols such as Co, mM or Sox2."""
    if _CASE_SENSITIVE_NAME.fullmatch(token):
        return False
    if sum(map(str.isalpha, token)) >= 5 or token.casefold() in ("no", "ok"):
        return True
    return len(token) >= 3 and token.isalpha() and (token.islower() or token.istitle() or token.isupper())
