"""How labels are found and what their classes mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuroi.settings.classes import TUMOR_CLASS, chosen_classes
from gpuroi.settings.fields import Settings, setting, several


@dataclass(frozen=True)
class LabelRules(Settings):
    labels: tuple[Path, ...] = setting(
        (), "A label file, or a folder of them named like the images. Repeat it to add corrections."
    )
    tumor: tuple[str, ...] = setting((), "The class names or mask values that are tumor.")
    ignore: tuple[str, ...] = setting((), "The class names or mask values to leave out.")
    unlabeled: str | None = setting(
        None,
        "What tissue outside every outline is. Default: decided per slide.",
        choices=("negative", "ignore"),
    )
    label_origin: str = setting(
        "auto",
        "Where the outlines' (0, 0) is on a slide scanned in part. Default: as their format has it.",
        choices=("auto", "image", "scan"),
    )
    trust_predicted: bool = setting(False, "Take outlines that gpuroi predicted as labels.")
    classes: tuple[str, ...] = setting(
        (), "The classes, as Tumor,Stroma, or with a mask's values, as Tumor=0,Stroma=1. Default: all drawn."
    )

    def __post_init__(self) -> None:
        """Python callers may give one value for a tuple, numbers for mask values, and a dict of classes."""
        for name, kind in (("labels", Path), ("tumor", str), ("ignore", str), ("classes", str)):
            given = getattr(self, name)
            if name == "classes" and isinstance(given, Mapping):
                given = [f"{key}={value}" for key, value in given.items()]
            elif name == "classes" and isinstance(given, str):
                given = re.split(",(?! )", given)
            values = () if given is None else several(given)
            object.__setattr__(self, name, tuple(map(kind, values)))
        super().__post_init__()
        tumor = dict.fromkeys((*self.tumor, *self.chosen.get(TUMOR_CLASS, ())))
        object.__setattr__(self, "tumor", tuple(tumor))
        # This refuses a value that --tumor and a further class both claim.
        chosen_classes(
            [*self.classes, *(f"{TUMOR_CLASS}={name}" for name in tumor if name and "=" not in name)]
        )

    @cached_property
    def chosen(self) -> dict[str, tuple[str, ...]]:
        return chosen_classes(self.classes)

    @property
    def first_class(self) -> str:
        return next(iter(self.chosen), TUMOR_CLASS)
