"""Groups in file names: subject IDs, repeated leading numbers and the sources of augmented copies."""

import collections
import re

from cnn_jax.console import log_info
from cnn_jax.data.readers import group_ids
from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.examples import Example
from cnn_jax.data.readers.layouts.tree import get_stem
from cnn_jax.errors import listing

_ROBOFLOW_SUFFIX = re.compile(r"\.rf\.[0-9a-z]{16,}$")
_LEADING_NUMBER = re.compile(r"\D*\d+(?=[ _.-]+\S)")  # a counter, as in cat.12, has nothing after it

# A leading number may be a date or a batch. Grouping by it must leave each class enough groups to split.
_MIN_GROUP_COUNT = 10
_MAX_GROUP_FRACTION = 0.25
_MIN_MATCHING_FRACTION = 0.9
_MIN_REPEATED_FRACTION = 0.1


def assign_file_name_groups(examples: list[Example], accept_leading_numbers: bool = True) -> None:
    """Set `Example.group` where several file names share an ID, and report it."""
    stems = [get_stem(example.path).casefold() for example in examples]
    subject_ids = [
        names.find_subject_id(stem, example.class_name) for example, stem in zip(examples, stems, strict=True)
    ]
    if not _identify_subjects(subject_ids, stems, examples):
        subject_ids = [""] * len(examples)
    other_ids = _find_other_ids(examples, stems, accept_leading_numbers)
    groups = [subject_id or other_id for subject_id, other_id in zip(subject_ids, other_ids, strict=True)]
    if not any(groups):
        return

    groups = group_ids.merge_spellings(groups)
    splits_by_group = collections.defaultdict(set)
    for example, group, subject_id in zip(examples, groups, subject_ids, strict=True):
        example.group = group
        if group and not subject_id:
            splits_by_group[group].add(example.split_name)
    distinct_groups = sorted(set(groups) - {""})
    log_info(
        f"Grouped by {len(distinct_groups):,} IDs in the file names ({listing(distinct_groups, 3)}). To "
        "split by image, set data.group_column=none."
    )
    # Unlike a subject ID, a number may restart in each given split, so its recurrence is no error.
    recurring = {group for group, split_names in splits_by_group.items() if len(split_names) > 1}
    if recurring:
        log_info(
            f"{len(recurring):,} of these IDs recur in several given splits ({listing(sorted(recurring), 3)})"
            ". If they identify subjects or source images, that is data leakage."
        )
    for example in examples:
        if example.group in recurring:
            example.group = f"{example.split_name}/{example.group}"


def _identify_subjects(subject_ids: list[str], stems: list[str], examples: list[Example]) -> bool:
    """Return whether most files of a class have an ID, and some ID is in different file names."""
    class_sizes = collections.Counter(example.class_name for example in examples)
    match_counts = collections.Counter(
        example.class_name for example, subject_id in zip(examples, subject_ids, strict=True) if subject_id
    )
    if not any(2 * count > class_sizes[name] for name, count in match_counts.items()):
        return False
    matching_stems = {stem for stem, subject_id in zip(stems, subject_ids, strict=True) if subject_id}
    return len(set(subject_ids) - {""}) < len(matching_stems)


def _find_other_ids(examples: list[Example], stems: list[str], accept_leading_numbers: bool) -> list[str]:
    """Return each example's leading number, or else the source of its Roboflow copy, or else ""."""
    source_stems = [_ROBOFLOW_SUFFIX.sub("", stem) for stem in stems]
    ids = ["" if source == stem else source for source, stem in zip(source_stems, stems, strict=True)]
    copies = [
        (example.split_name, example.class_name, source)
        for example, source in zip(examples, ids, strict=True)
        if source
    ]
    if len(set(copies)) == len(copies):
        ids = [""] * len(examples)
    if not accept_leading_numbers:
        return ids

    indices_by_class = collections.defaultdict(list)
    for index, example in enumerate(examples):
        indices_by_class[example.class_name.casefold()].append(index)
    for class_name, indices in indices_by_class.items():
        # Without the class name, CNV-1016-3 and DME-1016-1 are one subject.
        numbers = {
            source_stems[index]: _find_leading_number(source_stems[index], class_name) for index in indices
        }
        if _are_safe_groups(list(numbers.values())):
            for index in indices:
                ids[index] = numbers[source_stems[index]] or ids[index]
    return ids


def _find_leading_number(stem: str, class_name: str) -> str:
    """Return the prefix of `stem` up to the end of its first number, without `class_name`."""
    match = _LEADING_NUMBER.match(re.sub(rf"^{re.escape(class_name)}[ _.-]+", "", stem))
    return match[0] if match else ""


def _are_safe_groups(ids: list[str]) -> bool:
    """Return whether the IDs of one class's distinct stems repeat, and form enough groups to split."""
    sizes = collections.Counter(filter(None, ids))
    return (
        len(sizes) >= _MIN_GROUP_COUNT
        and sizes.total() >= _MIN_MATCHING_FRACTION * len(ids)
        and sizes.total() - len(sizes) >= _MIN_REPEATED_FRACTION * len(ids)
        and max(sizes.values()) <= _MAX_GROUP_FRACTION * len(ids)
    )
