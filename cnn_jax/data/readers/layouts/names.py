"""What the names of directories and files say about their content."""

import functools
import itertools
import re
from collections.abc import Collection

from cnn_jax.data.source import role_in, split_role

MASK_WORDS = r"masks?|labels?|annotations?|seg|segmentations?|segmentationclass|gt|ground[ _-]?truth|trimaps?"

_MASK_TOKEN = re.compile(rf"{MASK_WORDS}|\w*annot|ann|anno|segs|gts|truth|manual|targets?|\w+masks?")
_IMAGES = re.compile(r"(jpeg)?(images?|imgs?)")
_INPUT_TOKEN = re.compile(r"images?|imgs?|inputs?|originals?|raw|frames?|scans?|photos?|pictures?|rgb|data")
_UNLABELLED = re.compile(r"un(label+ed|sorted|classified)|pred|predict|predictions?|inference")
_TO_LABEL = re.compile(r"to(be)?(label+(ed)?|annotated?|sort(ed)?|classif(y|ied))|not(yet)?label+ed")
_HOLDOUT = re.compile(r"(h[eo]ld[ _-]?out|eval(uation)?)([ _-]?(set|data|dataset|images))?")
_SUBJECT_WORDS = (
    "patient|subject|subj|sub|participant|individual|donor|animal|mouse|rat|fish|embryo|case|lesion|specimen"
    "|slide|video|pt|p"
)
_SUBJECT = re.compile(rf"(?<![a-z])({_SUBJECT_WORDS})[ _.#-]*(id|no)?[ _.#-]*(\d|(?<=[ _-])[a-z]$)")
_SUBJECT_ID = re.compile(rf"(?<![a-z])(?!pt?[^a-z])({_SUBJECT_WORDS})[ _.#-]*(id|no)?[ _.#-]*\d+")
_PARTITION = re.compile(r"(?<![a-z])(part|fold|batch|shard|chunk|plate|images?|imgs?)[ _.-]*\d+$")
_SITE = re.compile(r"(site|hospital|cent(er|re)|clinic|scanner|camera|batch|session)[ _.-]*(\d+|[a-z])")
_CLASS_PREFIX = re.compile(r"(class|cls|c|category|label|grade|stage|type|level|score)[ _.-]*\d*")


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name in snake case, camel case or plain text."""
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def find_common_prefix(names: Collection[str]) -> str:
    characters = zip(min(names, default=""), max(names, default=""), strict=False)
    return "".join(first for first, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], characters))


def is_images_name(name: str) -> bool:
    """Return whether the whole name means "images", and so cannot be a class."""
    return bool(_IMAGES.fullmatch(name.casefold()))


def is_masks_name(name: str) -> bool:
    return bool(re.fullmatch(MASK_WORDS, name.casefold()))


def has_input_word(name: str) -> bool:
    return any(map(_INPUT_TOKEN.fullmatch, split_words(name)))


@functools.lru_cache(maxsize=4096)
def has_mask_word(name: str) -> bool:
    return any(map(_MASK_TOKEN.fullmatch, split_words(name)))


def is_unlabelled_name(name: str) -> bool:
    """Match names such as unlabeled, to_label and seg_pred. Pred alone may stand for predator."""
    if _TO_LABEL.fullmatch("".join(word for word in split_words(name) if not _INPUT_TOKEN.fullmatch(word))):
        return True
    words = [
        word for word in split_words(name) if word not in ("to", "seg") and not _INPUT_TOKEN.fullmatch(word)
    ]
    return name.casefold() != "pred" and len(words) == 1 and bool(_UNLABELLED.fullmatch(words[0]))


@functools.lru_cache(maxsize=4096)
def is_subject_name(name: str) -> bool:
    """Match names such as mouse01, Patient_A and sub-03."""
    return bool(_SUBJECT.search(name.casefold()))


def find_subject_id(stem: str, class_name: str) -> str:
    """Return an ID such as patient003 in a lowercase file stem, or "". In the class fish, fish_3 is none."""
    matches = (match for match in _SUBJECT_ID.finditer(stem) if match[1] not in split_words(class_name))
    return next((match[0] for match in matches), "")


def is_site_name(name: str) -> bool:
    """Match names such as siteA and scanner_2, which say where images were acquired."""
    return bool(_SITE.fullmatch(name.casefold()))


def is_holdout_name(name: str) -> bool:
    """Match names such as holdout and evaluation, which denote the test split if no other name does."""
    return bool(_HOLDOUT.fullmatch(name.casefold()))


def is_partition_name(name: str) -> bool:
    """Match names such as part_1, fold0 and images_003."""
    return bool(_PARTITION.search(name.casefold()))


def are_identifiers(names: Collection[str]) -> bool:
    """Return whether the names are serial numbers or codes, unlike 0 to 9, grade_2 or 001.Albatross."""
    if all(is_subject_name(name) or is_partition_name(name) for name in names):
        return True
    if not all(re.search(r"\d", name) for name in names):
        return False
    prefix = find_common_prefix(names)
    if _CLASS_PREFIX.fullmatch(prefix.casefold()):
        return False
    if all(name.isdecimal() for name in names):
        return max(map(int, names)) > len(names)  # class indices count from 0 or 1
    if not prefix and not all(re.search(r"\d\d", name) for name in names):
        return False
    return not any(re.search(r"(?![a-f]{4})[a-z]{4}", name[len(prefix) :].casefold()) for name in names)


@functools.lru_cache(maxsize=4096)
def find_split_name(name: str) -> str | None:
    """Return the split that any part of a name stands for, as in test1, valannot or imagesTr."""
    abbreviation = re.fullmatch(r"(?:images|labels|masks)(Tr|Ts)", name)
    if abbreviation:
        return "train" if abbreviation[1] == "Tr" else "test"
    return split_role(name) or role_in(name.removesuffix("annot"))
