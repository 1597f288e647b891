"""The settings of the models on SLIC superpixels: the default recipe, and RISP."""

from dataclasses import dataclass

from gpuroi.errors import Message, UsageError, worded
from gpuroi.settings.encoders import CARDS
from gpuroi.settings.fields import Settings, setting

_CONTEXTS = {
    "sf": set[str](),
    "bos": {"radius_px", "words"},
    "sbos": {"radius_px", "words", "rings"},
    "risp": {"radius_px", "words", "levels", "ring_growth"},
    "correlogram": {"radius_px", "words"},
    "rgb-rings": {"radius_px", "rings"},
}
_CONTEXT_SETTINGS = set[str]().union(*_CONTEXTS.values())
_MAX_RADIUS_CELLS = 13
_MAX_RINGS = 16


@dataclass(frozen=True)
class SlicSettings(Settings):
    working_mpp: float = setting(1.1, "The pixel size, in µm, that the model works at.", between=(0.05, 20))
    keep_coarser_mpp: bool = setting(False, "Work at the training slides' pixel size if that is coarser.")
    cell_px: int = setting(16, "The side of a superpixel's grid cell.", between=(4, 64))
    compactness: float = setting(50.0, "SLIC's weight of distance against color.", between=(0.1, 100))
    iterations: int = setting(5, "SLIC iterations.", between=(1, 20))
    outlines: str = setting(
        "superpixels",
        "Whether outlines follow the tissue's edges, or those of the superpixels.",
        choices=("tissue", "superpixels"),
    )
    context: str = setting("sf", "How a superpixel's neighbors are described.", choices=(*_CONTEXTS,))
    radius_px: int = setting(100, "The radius of the context window.", between=(4, 400))
    words: int = setting(200, "The size of the codebook.", between=(2, 256))
    rings: int = setting(4, "The rings of the sbos and rgb-rings contexts.", between=(1, _MAX_RINGS))
    levels: int = setting(3, "The levels of the risp context's pyramid.", between=(1, 5))
    ring_growth: int = setting(2, "How many rings each ring becomes on the next level.", between=(2, 4))
    texture: str = setting(
        "full", "The texture histograms to use.", choices=("none", "patterns", "coarse", "full")
    )
    backbone: str = setting(
        "none",
        "A pretrained network, for more features. Both auto and resnet18 are ResNet-18.",
        choices=("auto", "resnet18", "none"),
    )
    fine_tune: bool = setting(False, "Train the backbone on the labels too. Only training needs PyTorch.")
    tuning_steps: int = setting(600, worded("How long {fine_tune=True} trains."), between=(2, 100_000))
    encoder: str | None = setting(
        None,
        f"A vision transformer, for more features: a folder, a repository on the hub, or {', '.join(CARDS)}.",
    )
    # Training fills in these three. They are in the model file, but are no options.
    encoder_revision: str | None = None
    encoder_checksum: str = ""
    encoder_width: int = 0
    windows_px: tuple[int, ...] = setting(
        (28, 75), "The standard deviations of the windows that pool texture.", between=(8, 256)
    )
    hidden_units: int = setting(64, "The classifier's hidden units; 0 for a linear SVM.", between=(0, 256))
    cost: float | None = setting(None, "The SVM's cost, instead of a search for it.", between=(1e-8, 1e4))
    restainings: int = setting(
        24, "The most restained copies of a training image; a large set gets fewer.", between=(0, 64)
    )
    dab: str = setting(
        "keep",
        "Whether brown is faded to blue, so that negative tumor is found as well. With auto, it is for IHC.",
        choices=("auto", "fade", "keep"),
    )
    applies_icc: bool = False
    """Whether it sees a slide's colors through the ICC profile. Models up to format 3 do not."""

    @property
    def idle(self) -> dict[str, Message]:
        """The settings that change nothing, each with the choice that makes it so."""
        context = worded("{context=%s}", self.context)
        idle = dict.fromkeys(_CONTEXT_SETTINGS - _CONTEXTS[self.context], context)
        if self.texture == self.backbone == "none" and not self.encoder:
            idle["windows_px"] = worded("{texture=none} and {backbone=none}")
        if not self.fine_tune:
            idle["tuning_steps"] = worded("a backbone that is not trained by {fine_tune=True}")
        if self.backbone == "none":
            idle["fine_tune"] = idle["tuning_steps"] = worded("{backbone=none}")
        return idle

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder == "":
            raise UsageError(worded("{encoder=} needs a name or a folder"))
        if self.context != "sf" and self.radius_px > _MAX_RADIUS_CELLS * self.cell_px:
            raise UsageError(worded("{radius_px=} may be at most %s times {cell_px=}", _MAX_RADIUS_CELLS))
        if self.ring_growth ** (self.levels - 1) > _MAX_RINGS:
            raise UsageError(
                worded("{levels=} and {ring_growth=} may give at most %s rings on a level", _MAX_RINGS)
            )
        if len(self.windows_px) > 4:
            raise UsageError(worded("{windows_px=} takes at most four windows"))
        if self.cost is not None and self.hidden_units:
            raise UsageError(worded("{cost=} belongs to the linear SVM; add {hidden_units=0}"))


DEFAULT = SlicSettings(
    iterations=2, outlines="tissue", texture="coarse", backbone="auto", dab="auto", applies_icc=True
)
RISP = SlicSettings(
    working_mpp=0.2,
    keep_coarser_mpp=True,
    compactness=5.0,
    iterations=10,
    context="risp",
    texture="none",
    hidden_units=0,
    restainings=0,
    applies_icc=True,
)
PRESETS = {"default": DEFAULT, "paper": RISP}
