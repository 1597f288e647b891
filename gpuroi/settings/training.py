"""Options of training that are no part of a method."""

from dataclasses import dataclass
from pathlib import Path

from gpuroi.errors import worded
from gpuroi.settings.fields import check_fields, setting

METHODS = ("risp", "mroid")


@dataclass(frozen=True)
class TrainingOptions:
    method: str = setting(
        "risp", "risp classifies every superpixel; mroid refines only around tumor.", choices=METHODS
    )
    preset: str = setting(
        "default", "The method's settings, which other options then change.", choices=("default", "paper")
    )
    samples: int = setting(200_000, "About how many superpixels to learn from.", between=(100, 10_000_000))
    windows_per_slide: int = setting(
        32,
        "The most squares of 1024 working pixels to sample from a slide, besides one for each outline.",
        between=(2, 100_000),
    )
    backbone_file: Path | None = setting(None, "ResNet-18's weights as safetensors, instead of a download.")
    encoder_folder: Path | None = setting(None, worded("The files of {encoder=}, instead of a download."))

    def __post_init__(self) -> None:
        check_fields(self)
