"""Merges different spellings of one group ID, such as P1, P001 and p-1."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data.source import Source
from cnn_jax.errors import listing


def merge_spellings(group_ids: Sequence[str]) -> list[str]:
    """Replace the IDs that differ only in case, separators or leading zeros by one of them, and report it."""
    replacements = _find_replacements(group_ids)
    return [replacements.get(group_id, group_id) for group_id in group_ids]


def merge_source_groups(sources: Iterable[Source]) -> None:
    """Merge the spellings in `Source.groups` across all splits, so that a shared group is detected."""
    grouped = [(source, source.groups.tolist()) for source in sources if source.groups is not None]
    replacements = _find_replacements(group_id for _, group_ids in grouped for group_id in group_ids)
    for source, group_ids in grouped:
        source.groups = np.array([replacements.get(group_id, group_id) for group_id in group_ids])


def _tokenize_id(group_id: str) -> tuple[str, ...]:
    """Return the numbers and the text between them. Numbers stay separate, so 1-11 differs from 11-1."""
    parts = re.split(r"(\d+)", unicodedata.normalize("NFKC", group_id).casefold())
    return tuple(part.lstrip("0") if part.isdecimal() else re.sub(r"[\s_.#-]", "", part) for part in parts)


def _find_replacements(group_ids: Iterable[str]) -> dict[str, str]:
    first_spellings: dict[tuple[str, ...], str] = {}
    replacements = {}
    for group_id in sorted(set(group_ids) - {""}):
        spelling = first_spellings.setdefault(_tokenize_id(group_id), group_id)
        if spelling != group_id:
            replacements[group_id] = spelling
    if replacements:
        merged = listing((f"{old!r} into {new!r}" for old, new in replacements.items()), 3)
        log_info(f"Merged group IDs that differ only in case, separators or leading zeros: {merged}.")
    return replacements
