"""The names of classes, and what `--classes` says."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from gpuroi.errors import UsageError, worded

TUMOR_CLASS = "Tumor"
TISSUE_CLASS = "Tissue"
ONLY_TUMOR = (TUMOR_CLASS,)
TUMOR_NAMES = {"tumor", "tumour"}
STROMA_IDENTITY = "stroma"
MOST_CLASSES = 16


@lru_cache(1024)
def class_key(name: str) -> str:
    return re.sub(r"\s*:\s*", ": ", " ".join(unicodedata.normalize("NFKC", name).casefold().split()))


def class_identity(name: str) -> str:
    """Equal for all spellings of one class."""
    return class_key(name.replace("_", " "))


def chosen_classes(entries: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """From NAME and NAME=VALUE: each class with its values. Tumor comes first, if it is among them."""
    chosen: dict[str, tuple[str, ...]] = {}
    spellings, owners = dict.fromkeys(TUMOR_NAMES, TUMOR_CLASS), dict[str, str]()
    for entry in entries:
        name, equals, value = (" ".join(part.split()) for part in entry.partition("="))
        if not name or (equals and not value) or "=" in value or not name.isprintable():
            raise UsageError(
                worded("{classes=%s}: give names as Tumor,Stroma or values as Tumor=0,Stroma=1", entry)
            )
        name = spellings.setdefault(class_identity(name), name)
        if value and (owner := owners.setdefault(class_key(value), name)) != name:
            raise UsageError(worded("{classes=} gives %s to both %s and %s; keep one", value, owner, name))
        chosen[name] = (*chosen.get(name, ()), *filter(None, [value]))
    return dict(sorted(chosen.items(), key=lambda item: item[0] != TUMOR_CLASS))
