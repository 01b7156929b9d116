"""What the name of a table column or an array says about its role."""

import re

_ID_SUFFIX = r"(instance)?(u?id|no|nr|num|number|name|code|key|idx|index|identifier)"
_ID_PREFIX = r"(id|no|nr)"


def _build_group_pattern(nouns: str, nouns_with_id: str) -> str:
    """`nouns` name a group alone. `nouns_with_id` also name classes, so they need a suffix such as id."""
    return (
        rf"({nouns})s?({_ID_SUFFIX}s?)?|{_ID_PREFIX}({nouns})"
        rf"|({nouns_with_id})(instance)?(u?id|no|nr|num|number)s?"
    )


# From the widest group to the narrowest, so that all slides of a patient stay together.
GROUP_PATTERNS = (
    _build_group_pattern(
        "patient|subject|participant|individual|donor|animal|mouse|rat|fish|embryo|case|subj|proband|paciente",
        r"\w*(patient|subject|participant|donor)(en)?|pat|pt|sub|person|volunteer",
    )
    + "|pid|mrn",
    rf"groups?({_ID_SUFFIX}s?)?",
    _build_group_pattern("lesion|specimen|slide", "wsi|biopsy"),
)
# These name a group only if their values repeat: a study may be one examination or the whole project.
ACQUISITION_PATTERN = r"(study|exam|series|scan|volume|video|recording)(instance)?(u?id|no|nr|num|number)"

CLASS_PATTERN = r"(class|label|category|diagnosis|dx|emotion|species|type)(name|id|index|idx|no|nr|code)?"
LABEL_LIST_PATTERN = r"(finding)?labels|tags|classes|categories|targets|findings?|attribute(id)?s|genres"
# Regression targets, even if their values are a few integers.
QUANTITY_PATTERN = r".*count|age|length|area|weight|mass|size"
# Numbers that more often describe an image or its acquisition than they are predicted from it.
COVARIATE_PATTERN = (
    r"(image|img|original|orig)?(width|height)(px)?|channels|dpi|magnification|filesize"
    r"|year|month|week|day|hour|time(point)?|rep|replicate|repeat|cage"
)
PATH_PATTERN = r"(image|img|file|photo|picture)?(path|file|filename|name|id|code)?"
MASK_PATTERN = r".*(mask|seg|label|annotation|truth).*"
SPLIT_PATTERN = r"split|set|subset|usage|partition"

_RECORD_NOUNS = (
    "unnamed|row|line|image|img|file|photo|sample|record|serial|item|object|scan|study|series|exam|accession"
    "|instance|frame|slice|tile|patch|plate|well|batch|run|session|visit|site|camera|video"
)
_METADATA_PATTERN = (
    rf"(unnamed|row|image|img|file|sample)?(id|index|no|nr|number|0)?"
    rf"|({_RECORD_NOUNS})(instance)?(u?id|no|nr|num|number|idx|index)|(image|img|file|photo|sample)(name|code)"
    r"|unnamed\d+|level0|sno|slno|(note|remark|comment)s?|date|timestamp"
)
_FOLD_PATTERN = rf"(k|cv|val|test|strat|stratified|group)*fold(s|{_ID_SUFFIX})?\d*|cv(split|group)?|split\d+"
_IDENTIFIER_TOKENS = frozenset(("id", "ids", "uid", "uuid", "guid", "idx", "nr", "mrn", "md5", "hash", "url"))
_CLASS_NOUNS = (
    r"(breed|landmark|variety|genus|taxon|disease|condition|grade|style|defect|target)s?(id|idx|nr)"
)
_MEASUREMENT_TOKENS = re.compile(
    r"[xyz]|n|counts?|age|length|area|weight|mass|size|height|width|depth|volume|diameter|radius|distance"
    r"|angle|rotation|price|cost|score|rating|grade|value|year|days|months|time|duration|speed|temperature|dose|yield"
    r"|total|calories|px|mm|cm|kg|mg|ml"
)


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def name_matches(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, normalize_name(name)))


def get_group_rank(name: str) -> int | None:
    """Return the index in `GROUP_PATTERNS` of the kind of group that `name` denotes, if any."""
    return next((rank for rank, pattern in enumerate(GROUP_PATTERNS) if name_matches(name, pattern)), None)


def is_fold_name(name: str) -> bool:
    return name_matches(name, _FOLD_PATTERN)


def is_metadata_name(name: str) -> bool:
    """Return whether `name` denotes an identifier, a cross-validation fold, a date or a comment."""
    if name_matches(name, CLASS_PATTERN) or name_matches(name, _CLASS_NOUNS):
        return False
    if name_matches(name, _METADATA_PATTERN) or is_fold_name(name):
        return True
    tokens = _split_tokens(name)
    return bool(tokens) and (tokens[-1] in _IDENTIFIER_TOKENS or tokens[0] == "id")


def is_possible_identifier_name(name: str) -> bool:
    """Return whether `name` may denote an identifier or a measurement, as cell_number does."""
    tokens = _split_tokens(name) or [""]
    return bool(re.fullmatch(rf"{_ID_SUFFIX}|{_RECORD_NOUNS}", tokens[-1])) or name.endswith("#")


def is_measurement_name(name: str) -> bool:
    return name_matches(name, QUANTITY_PATTERN) or any(
        map(_MEASUREMENT_TOKENS.fullmatch, _split_tokens(name))
    )


def _split_tokens(name: str) -> list[str]:
    """Split at punctuation, digits and camel case: 'PatientID' gives ['patient', 'id']."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"md5|[^\W\d_]+", spaced.casefold())
