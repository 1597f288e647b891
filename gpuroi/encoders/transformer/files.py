"""A transformer's files: in a folder, in Hugging Face's cache, or on the hub."""

import hashlib
import json
import logging
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.encoders.requirements import HUB_TIMEOUT_S, ask_hub, download_failure
from gpuroi.errors import EncoderError, worded
from gpuroi.settings.encoders import CARDS, EncoderCard, Normalization, card_for

_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_BY_HAND = worded("give a folder that holds its files with {encoder_folder=}")
_log = logging.getLogger("gpuroi")


class EncoderFiles(NamedTuple):
    weights: Path
    config: dict[str, Any]
    normalization: Normalization
    card: EncoderCard | None

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config

    @property
    def checksum(self) -> str:
        """Of all that the tokens depend on."""
        status = self.weights.stat()
        weights = _digest(self.weights, status.st_size, status.st_mtime_ns)
        about = [weights, self.config, self.normalization, self.card.arguments if self.card else {}]
        return hashlib.sha256(json.dumps(about, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def in_folder(name: str, folder: Path) -> EncoderFiles:
    card = card_for(name)
    weights = next((folder / file for file in _WEIGHTS if (folder / file).is_file()), None)
    try:
        if not weights:
            raise ValueError(f"it has neither {' nor '.join(_WEIGHTS)}")
        weights.open("rb").close()
        config = dict(json.loads((folder / _CONFIG).read_bytes()))
        if card:
            mean, spread = card.normalization
        elif "architecture" in config:
            mean, spread = (config.get("pretrained_cfg", config)[key] for key in ("mean", "std"))
        else:
            stated = json.loads((folder / _PREPROCESSOR).read_bytes())
            if not stated.get("do_normalize", True):
                stated = {"image_mean": [0] * 3, "image_std": [1] * 3}
            mean, spread = stated["image_mean"], stated["image_std"]
        if len(mean) != 3 or len(spread) != 3 or min(spread) <= 0:
            raise ValueError("its normalization is not for red, green and blue")
        return EncoderFiles(weights, config, (tuple(map(float, mean)), tuple(map(float, spread))), card)
    except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it states no {error}" if isinstance(error, KeyError) else error
        raise EncoderError(
            f"{folder}: not an encoder's folder ({cause}); it needs the weights and the .json files of "
            "its page on the hub"
        ) from error


def from_hub(repository: str, revision: str | None, download: bool = True) -> EncoderFiles | None:
    """A cached copy needs no network. None if there is none, and none is to be downloaded."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = try_to_load_from_cache(repository, _CONFIG, revision=revision)
    except HFValidationError:
        raise unknown(repository) from None
    if isinstance(cached, str):
        try:
            return in_folder(repository, Path(cached).parent)
        except EncoderError:
            pass  # An earlier download stopped halfway.
    return in_folder(repository, _download(repository, revision)) if download else None


def unknown(name: str) -> EncoderError:
    choices = f"give a folder, a repository such as facebook/dinov2-small, or one of {', '.join(CARDS)}"
    return EncoderError(worded("{encoder=%s}: no such folder or encoder; %s", name, choices))


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    def exists(file: str) -> bool:
        """Asked first, as `hf_hub_download` keeps asking a silent hub for minutes."""
        address = hf_hub_url(repository, file, revision=revision)
        try:
            return bool(ask_hub(lambda: get_hf_file_metadata(address)))
        except errors.EntryNotFoundError:
            return False

    try:
        if constants.HF_HUB_OFFLINE:
            raise OSError("HF_HUB_OFFLINE is set")
        if not (weights := next(filter(exists, _WEIGHTS), None)):
            raise OSError(f"it has neither {' nor '.join(_WEIGHTS)}")
        _log.info("Downloading %s from Hugging Face, once.", repository)
        for file in (*filter(exists, (_PREPROCESSOR, _CONFIG)), weights):
            path = hf_hub_download(repository, file, revision=revision, etag_timeout=HUB_TIMEOUT_S)
        return Path(path).parent
    except Exception as error:  # Each release of the hub's client has another HTTP library's errors.
        if isinstance(error, errors.GatedRepoError):
            cause = f"is gated; ask for access at https://huggingface.co/{repository}"
            cause += " and then run `hf auth login` or set HF_TOKEN"
        elif isinstance(error, errors.RepositoryNotFoundError):
            cause = "is not on the hub, or is private; check the name, run `hf auth login`"
        else:
            cause = f"could not be downloaded ({download_failure(error)}); try again"
        raise EncoderError(f"{repository} {cause}, or " + _BY_HAND) from error
