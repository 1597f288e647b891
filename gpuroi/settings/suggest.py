"""Options of `suggest` and `label`."""

from dataclasses import dataclass
from pathlib import Path

from gpuroi.errors import UsageError, worded
from gpuroi.settings.classes import MOST_CLASSES, TUMOR_CLASS
from gpuroi.settings.fields import check_fields, setting
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.slic import SlicSettings

REST_CLASS = "Other"
"""The answer for tissue of none of the other classes. A model from answers gives no area for it."""
DEFAULT_CLASSES = TUMOR_CLASS, REST_CLASS

_SLIC = SlicSettings.__dataclass_fields__


@dataclass(frozen=True)
class SuggestOptions:
    count: int = setting(
        50, "How many squares to add. With 0, only the model is refitted.", between=(0, 1000)
    )

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True)
class SampleOptions:
    """A project remembers these."""

    classes: tuple[str, ...] = setting(
        (), "The classes to answer with, as Tumor,Stroma. Default: Tumor,Other."
    )
    working_mpp: float | None = setting(None, **_SLIC["working_mpp"].metadata)
    backbone: str | None = setting(None, **_SLIC["backbone"].metadata)
    backbone_file: Path | None = setting(None, "ResNet-18's weights as safetensors, instead of a download.")
    dab: str | None = setting(None, **_SLIC["dab"].metadata)
    encoder: str | None = setting(None, **_SLIC["encoder"].metadata)
    encoder_folder: Path | None = setting(None, worded("The files of {encoder=}, instead of a download."))

    def __post_init__(self) -> None:
        chosen = LabelRules(classes=self.classes).chosen
        if any(chosen.values()):
            raise UsageError(worded("{classes=} takes only names here, as Tumor,Stroma"))
        if len(chosen) > MOST_CLASSES:
            raise UsageError(
                worded("{classes=} names %s classes; a model has %s at most", len(chosen), MOST_CLASSES)
            )
        object.__setattr__(self, "classes", tuple(chosen))
        check_fields(self)
