"""The vision transformers that are known by name, as their model cards describe them."""

from pathlib import Path
from typing import Any, NamedTuple

Normalization = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of red, green and blue, from 0 to 1."""

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
_HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)

_SCALED: dict[str, Any] = {"init_values": 1e-5}
_GATED: dict[str, Any] = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_UNI2 = {"patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2}
_UNI2 |= {"no_embed_class": True, "reg_tokens": 8, **_SCALED, **_GATED}


class EncoderCard(NamedTuple):
    repository: str
    normalization: Normalization
    mpp: float
    registers: int
    arguments: dict[str, Any]
    """What timm's constructor needs besides the repository's config.json."""
    precision: str = "float16"
    """Of its products on a GPU, as TRIDENT runs it."""


CARDS = {
    "phikon": EncoderCard("owkin/phikon", IMAGENET, 0.5, 0, {}, "float32"),
    "phikon-v2": EncoderCard("owkin/phikon-v2", IMAGENET, 0.5, 0, {}, "float32"),
    "uni": EncoderCard("MahmoodLab/UNI", IMAGENET, 0.5, 0, _SCALED),
    "uni2-h": EncoderCard("MahmoodLab/UNI2-h", IMAGENET, 0.5, 8, _UNI2, "bfloat16"),
    "virchow": EncoderCard("paige-ai/Virchow", IMAGENET, 0.5, 0, _GATED),
    "virchow2": EncoderCard("paige-ai/Virchow2", IMAGENET, 0.5, 4, _GATED),
    "h-optimus-0": EncoderCard("bioptimus/H-optimus-0", _BIOPTIMUS, 0.5, 4, _SCALED),
    "h-optimus-1": EncoderCard("bioptimus/H-optimus-1", _BIOPTIMUS, 0.5, 4, _SCALED),
    "h0-mini": EncoderCard("bioptimus/H0-mini", _BIOPTIMUS, 0.5, 4, _GATED),
    "midnight": EncoderCard("kaiko-ai/midnight", _HALVES, 0.5, 0, {}),
}


def card_for(name: str) -> EncoderCard | None:
    """By its short name or its repository's, in any case."""
    named = (card for short, card in CARDS.items() if name.lower() in (short, card.repository.lower()))
    return next(named, None)


def name_and_folder(given: str) -> tuple[str, Path | None]:
    """What `--encoder` means. A folder goes by its last part, and a known encoder by its repository."""
    folder = path.absolute() if (path := Path(given).expanduser()).is_dir() else None
    name = folder.name if folder else given
    if folder and folder.match("models--*/snapshots/*"):  # In Hugging Face's cache.
        name = folder.parents[1].name.removeprefix("models--").replace("--", "/")
    return card.repository if (card := card_for(name)) else name, folder
