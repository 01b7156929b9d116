"""Readable names for ImageNet's classes."""

import collections
import functools
import lzma
from pathlib import Path

_TABLE = Path(__file__).with_name("imagenet_classes") / "classes.tsv.xz"


@functools.cache
def classes(count: int) -> dict[str, str]:
    """Each class's name by its WordNet id, in order. Empty unless one of ImageNet's lists is that long."""
    rows = (line.split("\t") for line in lzma.decompress(_TABLE.read_bytes()).decode().splitlines())
    size = str(count)
    names = {synset: name for synset, name, sizes in rows if size in sizes.split()}
    uses = collections.Counter(name.casefold() for name in names.values())  # a crane is a bird, and a machine
    return {id_: name if uses[name.casefold()] == 1 else f"{name} ({id_})" for id_, name in names.items()}
