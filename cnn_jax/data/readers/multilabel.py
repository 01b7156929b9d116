"""Recognizes labels that list several tags for one example."""

import re
from collections.abc import Iterable

from cnn_jax.errors import UserError

_SEPARATORS = "|;,/ "


def find_tag_list(labels: Iterable[str], is_named_tags: bool = False) -> str | None:
    """Return a label that lists several tags, or None if the labels are class names.

    A separator alone proves nothing ('golden retriever', 'Pneumonia/Viral'): the parts must recur as tags do.
    `is_named_tags` says that their column is called tags, which needs less evidence.
    """
    distinct = list(dict.fromkeys(labels))
    literal = next((label for label in distinct if re.fullmatch(r"""\[(['"]).+\1, ?\1.+\1\]""", label)), None)
    if literal:
        return literal
    for separator in _SEPARATORS:
        tags = {label: _split_tags(label, separator) for label in distinct}
        tag_list = _find_combination(tags, separator, is_named_tags)
        if tag_list:
            return tag_list
    return None


def create_multilabel_error(evidence: str, alternative: str) -> UserError:
    return UserError(f"{evidence}, and multi-label classification is not supported. {alternative}.")


def _split_tags(label: str, separator: str) -> list[str]:
    parts = (part.strip(" '\"") for part in label.strip("[](){}").casefold().split(separator))
    return list(filter(None, parts))


def _find_combination(tags: dict[str, list[str]], separator: str, is_named_tags: bool) -> str | None:
    compounds = {label: parts for label, parts in tags.items() if len(parts) > 1}
    if not compounds:
        return None
    standalone = {parts[0] for parts in tags.values() if len(parts) == 1}
    leading = {parts[0] for parts in tags.values() if parts}
    vocabulary = {part for parts in tags.values() for part in parts}
    lengths = {len(parts) for parts in tags.values()}

    def is_combination(parts: list[str]) -> bool:
        if separator == "|" and len(lengths) > 1:
            return True
        if separator in "|;," or is_named_tags:
            return bool(leading.intersection(parts[1:]))
        return standalone.issuperset(parts)

    combinations = [label for label, parts in compounds.items() if is_combination(parts)]
    if 2 * len(combinations) >= len(compounds):
        return combinations[0]
    # Tags need not occur alone. Many lists of varying length over a small vocabulary are tags too.
    has_many_combinations = len(lengths) >= 3 and len(compounds) > 1.5 * len(vocabulary)
    has_class_indices = separator == " " and len(lengths) > 1 and all(map(str.isdecimal, vocabulary))
    return next(iter(compounds)) if has_many_combinations or has_class_indices else None
