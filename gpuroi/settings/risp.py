"""The settings of RISP."""

from dataclasses import dataclass

from gpuroi.settings.fields import check_fields, setting

CONTEXTS = ("sf", "bos", "sbos", "risp", "correlogram", "rgb-rings")


@dataclass(frozen=True)
class RispSettings:
    working_mpp: float = setting(0.778, "The pixel size, in µm, that the model works at.", between=(0.05, 20))
    keep_coarser_mpp: bool = setting(False, "Work at the training slides' pixel size if that is coarser.")
    cell_px: int = setting(16, "The side of a superpixel's grid cell.", between=(4, 64))
    compactness: float = setting(20.0, "SLIC's weight of distance against color.", between=(0.1, 100))
    iterations: int = setting(5, "SLIC iterations.", between=(1, 20))
    context: str = setting("risp", "How a superpixel's neighbors are described.", choices=CONTEXTS)
    radius_px: int = setting(100, "The radius of the context window.", between=(4, 400))
    words: int = setting(200, "The size of the codebook.", between=(2, 256))

    def __post_init__(self) -> None:
        check_fields(self)


PRESETS = {
    "default": RispSettings(),
    "paper": RispSettings(working_mpp=0.2, keep_coarser_mpp=True, compactness=5.0, iterations=10),
}
