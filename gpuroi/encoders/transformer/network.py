"""A transformer built from its files. They fill in classes of timm and transformers, and run nothing."""

import inspect
import pickle
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

from gpuroi.encoders.transformer.crops import CROP_PX
from gpuroi.encoders.transformer.files import EncoderFiles
from gpuroi.errors import EncoderError
from gpuroi.ops.device import first_line
from gpuroi.settings.encoders import Normalization

_MODEL_TYPES = {
    "vit": ("ViTModel", {"add_pooling_layer": False}, {"interpolate_pos_encoding": True}),
    "dinov2": ("Dinov2Model", {}, {}),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", {}, {}),
}
"""The class in transformers, and the arguments of its constructor and of its call."""
_AFTER_THE_TOKENS = "head.", "fc_norm.", "attn_pool.", "pooler.", "classifier."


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
            f"{files.weights}: not a vision transformer that gpuroi can run ({cause}); fetch it again, "
            "or choose another --encoder"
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
