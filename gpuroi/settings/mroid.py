"""The settings of MROID."""

from dataclasses import dataclass
from itertools import pairwise

from gpuroi.errors import Message, UsageError, worded
from gpuroi.settings.fields import Settings, setting


@dataclass(frozen=True)
class MroidSettings(Settings):
    working_mpp: float = setting(1.556, "The pixel size, in µm, that the model works at.", between=(0.05, 20))
    keep_coarser_mpp: bool = setting(False, "Work at the training slides' pixel size if that is coarser.")
    cell_px: int = setting(32, "The side of a superpixel's grid cell.", between=(8, 720))
    blocks_px: tuple[int, ...] = setting(
        (16, 4), "The side of a block on each level, coarsest first.", between=(1, 512)
    )
    compactness: float = setting(10.0, "The weight of distance against color.", between=(0.1, 100))
    smoothness: float = setting(6.0, "The weight of boundary length against color.", between=(0, 100))
    color_space: str = setting("opponent", "Where blocks' colors are compared.", choices=("opponent", "rgb"))
    sweeps: int = setting(8, "The most boundary sweeps on one level.", between=(1, 200))
    patch_px: int = setting(16, "The side of a feature patch.", between=(8, 200))
    patch_overlap: float = setting(0.0, "The share of a patch's side that the next covers.", between=(0, 0.5))
    pooling: str = setting(
        "overlap",
        "A superpixel averages the patches inside it, or all that overlap it.",
        choices=("inside", "overlap"),
    )
    context_px: int = setting(
        80, "The radius of the surroundings that are described too; 0 for none.", between=(0, 400)
    )
    positive: str = setting(
        "majority", "A training superpixel is tumor if most of it is, or any.", choices=("majority", "any")
    )
    restainings: int = setting(3, "Restained and refocused copies of each training image.", between=(0, 16))
    classifier: str = setting("svm", "What classifies a superpixel.", choices=("svm", "forest"))
    stain_weight: float = setting(
        0.05, "The SVM's weight of stain color against texture; color varies between labs.", between=(0, 1)
    )
    applies_icc: bool = False
    """Whether it sees a slide's colors through the ICC profile. Models up to format 3 do not."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.blocks_px or any(fine >= coarse for coarse, fine in pairwise(self.blocks_px)):
            raise UsageError(worded("{blocks_px=} must shrink from level to level, not %s", self.blocks_px))

    @property
    def idle(self) -> dict[str, Message]:
        """The settings that change nothing, each with the choice that makes it so."""
        return {"stain_weight": worded("{classifier=forest}")} if self.classifier == "forest" else {}

    @property
    def patch_step_px(self) -> int:
        return round(self.patch_px * (1 - self.patch_overlap))


PRESETS = {
    "default": MroidSettings(applies_icc=True),
    "paper": MroidSettings(
        working_mpp=0.2,
        keep_coarser_mpp=True,
        cell_px=360,
        blocks_px=(180, 10, 2, 1),
        compactness=20.0,
        color_space="rgb",
        sweeps=32,
        patch_px=100,
        patch_overlap=0.1,
        pooling="inside",
        context_px=0,
        positive="any",
        restainings=0,
        stain_weight=1.0,
        applies_icc=True,
    ),
}
