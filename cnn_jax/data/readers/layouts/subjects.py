"""Subject directories, such as control/mouse01/, whose images must stay in one split."""

import collections
import statistics

from cnn_jax.console import log_info
from cnn_jax.data.readers import group_ids
from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.examples import Example, group_by_split
from cnn_jax.errors import listing

FORCED = "directory"  # the value of data.group_column that groups by directory, whatever the names

_MIN_NUMBERED_DIRECTORIES = 3  # in a class: one for each split
_MIN_NAMED_DIRECTORIES = 5  # in a class. Fewer are usually categories, such as left and right


def assign_directory_groups(
    examples: list[Example], is_forced: bool, require_subject_names: bool = False
) -> None:
    """Set `Example.group` if the examples' subdirectories are subjects, and report the decision.

    Directories with the same name are one group, even in different classes: merging two subjects is
    harmless, and separating one is data leakage.
    """
    if not any(example.subdirectory_names for example in examples):
        return
    by_split = group_by_split(examples)
    reference = by_split.get("train") or examples
    groups = [_find_subject_name(example) for example in examples]
    if is_forced:
        branch_depth = _find_first_branch(reference) or 0
        groups = [_get_name_at(example, branch_depth) for example in examples]
    elif not any(groups):
        depth = None if require_subject_names else _find_subject_depth(reference)
        if depth is None:
            if not require_subject_names:
                _report_ungrouped(reference, "are too few to split by")
            return
        groups = [_get_name_at(example, depth) for example in examples]
        if _spans_splits(examples, groups):
            _report_ungrouped(reference, "recur in several splits")
            return

    groups = group_ids.merge_spellings(groups)
    sizes = collections.Counter(filter(None, groups))
    if max(sizes.values(), default=1) == 1:
        return
    for example, group in zip(examples, groups, strict=True):
        example.group = group
    log_info(
        f"Grouped by {len(sizes):,} subject directories ({listing(sorted(sizes), 3)}): each stays in one "
        "split. To split by image, set data.group_column=none."
    )


def _find_subject_name(example: Example) -> str:
    return next(filter(names.is_subject_name, example.subdirectory_names), "").casefold()


def _get_name_at(example: Example, depth: int) -> str:
    return example.subdirectory_names[depth].casefold() if depth < len(example.subdirectory_names) else ""


def _collect_names(examples: list[Example], depth: int) -> list[set[str]]:
    """Return the directory names at `depth`, for each class that has some."""
    by_class = collections.defaultdict(set)
    for example in examples:
        if depth < len(example.subdirectory_names):
            by_class[example.class_name].add(example.subdirectory_names[depth])
    return list(by_class.values())


def _find_first_branch(examples: list[Example]) -> int | None:
    """Return the first level at which a class has several directories."""
    depths = range(max(len(example.subdirectory_names) for example in examples))
    return next((depth for depth in depths if max(map(len, _collect_names(examples, depth))) > 1), None)


def _find_subject_depth(examples: list[Example]) -> int | None:
    """Return the first level with enough directories to split by, as in benign/adenosis/14-22549/."""
    for depth in range(max(len(example.subdirectory_names) for example in examples)):
        names_by_class = _collect_names(examples, depth)
        is_numbered = all(any(map(str.isdigit, name)) for name in set().union(*names_by_class))
        min_count = _MIN_NUMBERED_DIRECTORIES if is_numbered else _MIN_NAMED_DIRECTORIES
        if statistics.median(map(len, names_by_class)) >= min_count:
            return depth
    return None


def _spans_splits(examples: list[Example], groups: list[str]) -> bool:
    memberships = {
        (group, example.split_name) for example, group in zip(examples, groups, strict=True) if group
    }
    return len(memberships) > len({group for group, _ in memberships})


def _report_ungrouped(examples: list[Example], reason: str) -> None:
    depth = _find_first_branch(examples)
    if depth is not None:
        directory_names = max(_collect_names(examples, depth), key=len)
        log_info(
            f"Not grouped: the subdirectories ({listing(sorted(directory_names), 3)}) {reason}. If they are "
            f"subjects, set data.group_column={FORCED}."
        )
