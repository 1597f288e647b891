"""project.json: the slides, the classes, and why each square was offered."""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.atomic import write_atomically
from gpuroi.slides.parts import name_key

FORMAT_VERSION = 2
"""Version 1 lacks `given_classes`, and a slide's `source` and `joined`. Their defaults serve."""

Kind = Literal["typical", "doubtful", "random", "point", "correction"]


class Offer(NamedTuple):
    slide: str
    box: Box
    kind: Kind


@dataclass
class ProjectState:
    slides: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By name: `path`, a slide list's `mpp`, the `source` that named it, how many squares there were when it
    `joined`, the points at which a prediction `found` tumor, and once it has squares its `fingerprint`."""
    classes: list[str] = field(default_factory=list)
    """In the order of their keys. A removed one leaves "", so that the others keep theirs."""
    given_classes: list[str] = field(default_factory=list)
    """Those that `--classes` or the starting model gave, before any was added, renamed or removed."""
    mpp: float | None = None
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    """Those of SampleOptions that were given."""
    start: str | None = None
    """The hash of the model that the answers adapt."""
    offers: list[Offer] = field(default_factory=list)
    """Only this file says which squares are random, so that the user cannot tell."""
    chances: dict[str, float] = field(default_factory=dict)
    """For each slide, how many random squares were to be expected on a working pixel of its tissue."""
    unscored: int = 0
    """The starting model may have learned from this many of the first offers."""
    models: list[str] = field(default_factory=list)
    """The hashes of the last models that were written, so that no other is replaced."""

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """By `name_key`, of the slides that have squares."""
        return {
            name_key(name): own["fingerprint"] for name, own in self.slides.items() if "fingerprint" in own
        }

    @cached_property
    def offered(self) -> set[tuple[str, Box]]:
        return {offer[:2] for offer in self.offers}

    @classmethod
    def read(cls, path: Path) -> "ProjectState":
        try:
            stored = json.loads(path.read_bytes())
            if stored.pop("gpuroi_project") <= FORMAT_VERSION:
                offers = [Offer(slide, Box(*box), kind) for slide, box, kind in stored.pop("offers")]
                return cls(**stored, offers=offers)
        except FileNotFoundError:
            return cls()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{path}: it is damaged, or is not gpuroi's",
                "choose another {output=}, or move it away: the answers stay, and the score starts afresh",
            ) from error
        raise UsageError(f"{path}: a newer gpuroi made this project; upgrade gpuroi")

    def rename(self, old: str, new: str) -> None:
        self.slides = {new if name == old else name: own for name, own in self.slides.items()}
        self.chances = {new if name == old else name: own for name, own in self.chances.items()}
        self.offers = [offer._replace(slide=new) if offer.slide == old else offer for offer in self.offers]

    def write(self, path: Path) -> None:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        write_atomically(path, json.dumps({"gpuroi_project": FORMAT_VERSION} | stored))
