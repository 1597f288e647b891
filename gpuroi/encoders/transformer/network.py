"""Building a transformer from its files, and running it on an image's crops, on the image's device.

The files fill in classes of timm and transformers, and run nothing.
"""

import copy
import inspect
import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import product
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch.nn import functional

from gpuroi.encoders.base import Place
from gpuroi.encoders.transformer.crops import CROP_PX, CropLine, crop_lines
from gpuroi.encoders.transformer.files import EncoderFiles
from gpuroi.errors import EncoderError
from gpuroi.ops.arrays import Array, array_module, on_device
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.device import first_line
from gpuroi.settings.encoders import Normalization

_MODEL_TYPES = {
    "vit": ("ViTModel", {"add_pooling_layer": False}, {"interpolate_pos_encoding": True}),
    "dinov2": ("Dinov2Model", {}, {}),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", {}, {}),
}
"""The class in transformers, and the arguments of its constructor and of its call."""
_AFTER_THE_TOKENS = "head.", "fc_norm.", "attn_pool.", "pooler.", "classifier."
_CROPS_AT_ONCE = {"cpu": 1, "cuda": 32}
"""A product's rounding depends on its size, and a processor gains little from a larger one."""
_GAIN, _STEPS = 1.5, 20
"""A cell holds 64 + _STEPS * asinh(_GAIN * value), which is fine near 0 and has room for outliers."""
_log = logging.getLogger("gpuroi")


class TokenNetwork(NamedTuple):
    module: Any
    call: Callable[[Any, Any], Any]
    """From the module and normalized (N, 3, CROP_PX, CROP_PX) to (N, tokens, width). Patches come last."""
    patch_px: int
    width: int
    registers: int
    normalization: Normalization


def build(files: EncoderFiles) -> TokenNetwork:
    """On the CPU, in float32."""
    try:
        if files.weights.suffix == ".safetensors":
            weights = load_file(files.weights)
        else:
            # UNI comes in no other form. This reader takes tensors alone, and refuses any other object.
            weights = torch.load(files.weights, "cpu", weights_only=True, mmap=True)
        weights = {name: values.float() for name, values in weights.items()}
        network = (_by_timm if files.is_timm else _by_transformers)(files, weights)
        if CROP_PX % network.patch_px:
            raise ValueError(f"its patches of {network.patch_px} px do not fill a crop of {CROP_PX}")
        if files.card and network.registers != files.card.registers:
            raise ValueError(f"it has {network.registers} registers, unlike {files.card.repository}")
    except MemoryError:
        raise
    except Exception as error:  # The libraries check no argument, so a wrong one raises anything.
        has_objects = isinstance(error, pickle.UnpicklingError)
        cause = "it holds more than tensors" if has_objects else first_line(error)
        raise EncoderError(
            f"{files.weights}: not a vision transformer that gpuroi can run ({cause})",
            "fetch it again, or choose another {encoder=}",
        ) from error
    network.module.eval().requires_grad_(False)
    return network


def _check_complete(missing: Iterable[str], unexpected: Iterable[str]) -> None:
    """Both libraries would go on with random layers, or without some."""
    for name in sorted(missing):
        raise ValueError(f"it lacks {name}")
    for name in sorted(unexpected):
        if not name.startswith(_AFTER_THE_TOKENS):
            raise ValueError(f"its config.json has no place for {name}")


def _by_timm(files: EncoderFiles, weights: dict[str, Any]) -> TokenNetwork:
    import timm
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    # `create_model` also takes addresses and checkpoints, so it gets only a layout and the class's arguments.
    architecture = files.config["architecture"]
    if architecture not in timm.list_models(module="vision_transformer"):
        raise ValueError(f"{architecture} is not among timm's plain ones")
    arguments = files.config.get("model_args", {}) | (files.card.arguments if files.card else {})
    for name in arguments.keys() - inspect.signature(VisionTransformer).parameters.keys():
        raise ValueError(f"its config.json has the argument {name}")
    if "mlp_layer" in arguments:
        arguments["mlp_layer"] = {"SwiGLUPacked": timm.layers.SwiGLUPacked}[arguments["mlp_layer"]]
    arguments |= {"img_size": CROP_PX, "num_classes": 0, "global_pool": "", "dynamic_img_size": False}
    arguments["fc_norm"] = "fc_norm.weight" in weights
    with torch.device("meta"):
        module = timm.create_model(architecture, **arguments)
    _check_complete(*module.load_state_dict(checkpoint_filter_fn(weights, module), strict=False, assign=True))
    about = module.patch_embed.patch_size[0], module.embed_dim, module.num_reg_tokens, files.normalization
    return TokenNetwork(module, VisionTransformer.forward_features, *about)


def _by_transformers(files: EncoderFiles, weights: dict[str, Any]) -> TokenNetwork:
    import transformers

    if (kind := files.config.get("model_type")) not in _MODEL_TYPES:
        raise ValueError(f"its type is {kind}, and not {' or '.join(_MODEL_TYPES)}")
    if "auto_map" in files.config:
        raise ValueError("it needs code of its own, which gpuroi does not run")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name, on_building, on_calling = _MODEL_TYPES[kind]
    model_class = getattr(transformers, name)
    # The settings that all models share can name kernels on the hub, so only this model's own are passed on.
    own = model_class.config_class().to_dict().keys() - transformers.PreTrainedConfig().to_dict().keys()
    config = model_class.config_class(**{key: files.config[key] for key in own & files.config.keys()})
    module, found = model_class.from_pretrained(
        None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True, **on_building
    )
    _check_complete(found["missing_keys"], found["unexpected_keys"])

    def call(module: Any, crops: Any) -> Any:
        return module(crops, **on_calling).last_hidden_state

    registers = getattr(config, "num_register_tokens", 0)
    return TokenNetwork(module, call, config.patch_size, config.hidden_size, registers, files.normalization)


@contextmanager
def _beside(rgb: Array) -> Iterator[Any]:
    """The image as a tensor, without a copy. PyTorch then works on the lane's stream."""
    if not on_device(rgb):
        torch.set_num_threads(thread_count())
        yield torch.from_numpy(rgb if rgb.flags.writeable else rgb.copy())
        return
    if not torch.cuda.is_available():
        raise EncoderError(
            "this PyTorch cannot use the GPU", "install its build for your CUDA, or use {device=cpu}"
        )
    lane = torch.cuda.ExternalStream(array_module(rgb).cuda.get_current_stream().ptr, rgb.device.id)
    try:
        with torch.cuda.stream(lane):
            yield torch.from_dlpack(rgb)
    except torch.OutOfMemoryError as error:
        raise MemoryError from error


def _computes_in(device: Any, precision: Any) -> bool:
    """Whether the device is quicker in that precision. GPUs before sm_80 only emulate bfloat16."""
    if device.type != "cuda":
        return False
    return bool(precision == torch.float16 or torch.cuda.get_device_capability(device) >= (8, 0))


class TokenReader:
    """A network, and its copy on each device. Threads share it."""

    def __init__(self, network: TokenNetwork, precision: str = "float16") -> None:
        self.network, self._lock, self._precision = network, threading.Lock(), getattr(torch, precision)
        self._modules = {torch.device("cpu"): network.module}

    def _lowered(self, device: Any) -> Any:
        """The half precision in which the network runs there, or None."""
        precision = self._precision
        return precision if precision != torch.float32 and _computes_in(device, precision) else None

    def _module_on(self, device: Any) -> Any:
        with self._lock:
            if device not in self._modules:
                parameters = self.network.module.parameters()
                moved = {id(each): torch.nn.Parameter(each.to(device), False) for each in parameters}
                self._modules[device] = copy.deepcopy(self.network.module, moved).to(device)
                # Other lanes will read it without waiting for this one.
                torch.cuda.current_stream().synchronize()
            return self._modules[device]

    def tokens(self, crops: Any) -> Any:
        """(N, rows, columns, width), each of unit variance, for uint8 (N, CROP_PX, CROP_PX, 3)."""
        network, device, side = self.network, crops.device, CROP_PX // self.network.patch_px
        mean, spread = 255 * torch.tensor(network.normalization).to(device, non_blocking=True)
        colors = ((crops - mean) / spread).permute(0, 3, 1, 2)
        precision = self._lowered(device)
        with torch.autocast(device.type, precision) if precision else nullcontext():
            patches = network.call(self._module_on(device), colors)[:, -side * side :]
        return functional.layer_norm(patches.float(), [network.width]).unflatten(1, (side, side))

    def cells(self, rgb: Array, place: Place) -> Array:
        """int8 over `place.wanted`, where `rgb` lives."""
        with _beside(rgb) as image, torch.no_grad():
            may_overflow, blended = self._lowered(image.device), self._blended(image, place)
            if may_overflow and not blended.sum().isfinite():
                _log.warning("The encoder overflows in half precision, so it goes on in float32.")
                self._precision = torch.float32
                blended = self._blended(image, place)
            if not blended.sum().isfinite():
                raise EncoderError("the encoder gives numbers that are not finite", "choose another")
            steps = blended.mul_(_GAIN).asinh_().mul_(_STEPS).add_(64).round_().clamp_(0, 127)
            return array_module(rgb).from_dlpack(steps.to(torch.int8))

    def _blended(self, image: Any, place: Place) -> Any:
        def lines(origin_px: int, length_px: int, first: int, stop: int) -> list[CropLine]:
            found = crop_lines(origin_px, length_px, first, stop, self.network.patch_px)
            return [CropLine(moved(pixels), cells, moved(shares)) for pixels, cells, shares in found]

        def moved(array: Any) -> Any:
            return torch.from_numpy(array).to(image.device, non_blocking=True)

        def crop(row: CropLine, column: CropLine) -> Any:
            return image[row.pixels[:, None], column.pixels]

        wanted = place.wanted
        rows = lines(place.y, image.shape[0], wanted.y0, wanted.y1)
        pairs = list(product(rows, lines(place.x, image.shape[1], wanted.x0, wanted.x1)))
        # Glass is whitened, so its crops are all alike.
        is_white = (torch.stack([crop(*pair).min() for pair in pairs]) == 255).tolist()
        white = self.tokens(crop(*pairs[is_white.index(True)])[None])[0] if any(is_white) else None

        def on_tissue() -> Iterator[Any]:
            left = [pair for pair, blank in zip(pairs, is_white, strict=True) if not blank]
            count = _CROPS_AT_ONCE[image.device.type]
            for start in range(0, len(left), count):
                yield from self.tokens(torch.stack([crop(*pair) for pair in left[start : start + count]]))

        blended, others = torch.zeros((*wanted.shape, self.network.width), device=image.device), on_tissue()
        for (row, column), blank in zip(pairs, is_white, strict=True):
            across = column.shares @ (white if blank else next(others))
            blended[row.cells, column.cells] += torch.tensordot(row.shares, across, 1)
        return blended
