"""What a class name means: its role in the labels, and which class of a model it is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from gpuroi.labels.formats import NO_CLASS, Outline
from gpuroi.settings.classes import STROMA_IDENTITY, TUMOR_CLASS, TUMOR_NAMES, class_identity, class_key
from gpuroi.settings.labels import LabelRules

OTHER, TUMOR, UNKNOWN = 0, 1, 255
UNSAID_CLASS, UNSAID = "", 254
"""Non-tumor of which nothing more is said, so that it may be of any other class: its name and its number."""

_CAMELYON_TUMOR = {"_0", "_1", "metastases"}
_CAMELYON_CUTS = {"_2", "normal", "negative"}
_NUMBERED = re.compile(r"(tumou?r|region\*?|roi|tissue|core|tma core|annotation)[ _#-]*\d+")
_CORE_NAME = re.compile(r"[a-z]{1,2}-\d+|off-grid-\d+")
_ANY_NUMBERED = re.compile(r"(.*?\D)[ _#-]+\d+")
_OFTEN_NUMBERED = {"stroma", "necrosis", "immune cells", "normal", "other"}


class Role(Enum):
    TUMOR = "tumor"
    OTHER = "non-tumor"
    EXCLUSION = "cut out of tumor"
    IGNORE = "left out"
    FIELD = "annotated field"
    CONTAINER = "container"
    UNCLASSIFIED = "no class"


def keys_of(outline: Outline) -> set[str]:
    """The names that choose an outline: its class, the classes that this derives from, and its aliases."""
    parts = class_key(outline.label).split(": ")
    keys = {": ".join(parts[:count]) for count in range(1, len(parts) + 1)}
    keys |= {class_key(alias) for alias in outline.aliases}
    return keys | ({"none", NO_CLASS} if keys & {"none", NO_CLASS} else set())


def _keys(names: Iterable[str]) -> set[str]:
    return {class_key(name) for name in names}


def is_built_in(name: str) -> bool:
    return class_key(name) in TUMOR_NAMES or class_key(name).startswith("ignore")


def _is_left_out(part: str) -> bool:
    """For one part of a derived class such as `Tumor: Ignore*`."""
    return part.startswith("ignore") or part.endswith("*")


def role_of(outline: Outline, file_format: str, rules: LabelRules) -> Role:
    keys, (base, *derived) = keys_of(outline), class_key(outline.label).split(": ")
    if numbered := _NUMBERED.fullmatch(base):
        base = numbered[1]
    if outline.kind == "core":
        return Role.CONTAINER
    if keys & _keys(rules.ignore):
        return Role.IGNORE
    if class_key(outline.label) in _keys(rules.tumor):
        return Role.TUMOR
    # `--tumor DCIS` takes the classes derived from it, but not against their own word.
    if any(map(_is_left_out, derived)) or any(key.startswith("ignore") for key in _keys(outline.aliases)):
        return Role.IGNORE
    if "exclusion" in derived:
        return Role.EXCLUSION
    if keys & _keys(rules.tumor):
        return Role.TUMOR
    if base in ("region*", "region", "roi"):
        return Role.FIELD if outline.kind == "area" else Role.CONTAINER
    only_named = outline.label == outline.name
    if base in ("tissue", "core", "tma core") or (only_named and _CORE_NAME.fullmatch(base)):
        return Role.CONTAINER
    if _is_left_out(base):
        return Role.IGNORE
    if base == "exclusion" or (file_format == "asap" and base in _CAMELYON_CUTS):
        return Role.EXCLUSION
    if {base, *keys} & TUMOR_NAMES or (file_format == "asap" and base in _CAMELYON_TUMOR):
        return Role.TUMOR
    return Role.UNCLASSIFIED if NO_CLASS in keys or (only_named and base == "annotation") else Role.OTHER


def _own_name(outline: Outline) -> str:
    """`Stroma: Positive` and `Stroma 2` are Stroma, but the class `Gleason 4` is one of its own."""
    name = outline.label.partition(":")[0].strip() or outline.label
    numbered = _ANY_NUMBERED.fullmatch(name)
    if numbered and (outline.label == outline.name or class_identity(numbered[1]) in _OFTEN_NUMBERED):
        return numbered[1]
    return name


def class_of(outline: Outline, role: Role, rules: LabelRules) -> str:
    """Which class of a model an outline shows. NO_CLASS for one that --classes passes over."""
    if role is Role.TUMOR:
        return TUMOR_CLASS
    keys = set(map(class_identity, {*keys_of(outline), _own_name(outline)}))
    matches = [
        (len(source), name)
        for name, values in rules.chosen.items()
        for source in (name, *values)
        if name != TUMOR_CLASS and class_identity(source) in keys
    ]
    if role is not Role.OTHER:  # ASAP's `normal` is a cut, unless it is asked for as a class
        is_asked_for = role is Role.EXCLUSION and matches and "exclusion" not in outline.label.casefold()
        return max(matches)[1] if is_asked_for else UNSAID_CLASS
    if matches:
        return max(matches)[1]
    return NO_CLASS if rules.classes else _own_name(outline)


def stroma_area(areas: Mapping[str, int]) -> int:
    return sum(area for name, area in areas.items() if class_identity(name) == STROMA_IDENTITY)


def rest_class(areas: Mapping[str, int], whole_area: float, stroma_is_further: bool) -> str:
    """The class of the implied non-tumor, where these `areas` were drawn within `whole_area`.

    A class that is drawn is taken to be drawn in full. Stroma is often only sampled, which its area shows.
    """
    if areas.keys() <= {TUMOR_CLASS, UNSAID_CLASS}:
        return UNSAID_CLASS
    is_sampled = stroma_is_further and stroma_area(areas) < whole_area - sum(areas.values())
    return UNSAID_CLASS if is_sampled else NO_CLASS


def number_of(name: str, classes: Sequence[str]) -> int:
    """A class's place in `classes`, and the place after them for any other."""
    if name == UNSAID_CLASS:
        return UNSAID
    identities = [*map(class_identity, classes), identity := class_identity(name)]
    return identities.index(identity)


def truth_of(name: str, first: str) -> int:
    """A model tells its first class from the rest. That class is the tumor, where it has one."""
    if name == first:
        return TUMOR
    return UNKNOWN if name == UNSAID_CLASS and first != TUMOR_CLASS else OTHER
