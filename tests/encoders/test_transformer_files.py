"""Finding and building a transformer."""

import hashlib
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from gpuroi.encoders.transformer import encoder, files
from gpuroi.errors import EncoderError
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.jobs.labelled.observing import TrainingRequest
from gpuroi.settings.encoders import CARDS, IMAGENET
from gpuroi.settings.slic import DEFAULT
from tests.encoders.small_transformers import (
    change_config,
    import_timm,
    needs_the_extra,
    write_timm,
    write_transformers,
)

BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
COMMIT = 40 * "a"


def pinned(name, folder=None):
    return encoder.pinned(replace(DEFAULT, encoder=str(name)), folder)[0]


def check_tokens(folder, call, normalization, side, skipped):
    import torch

    crops = torch.tensor(stained_image(224, 224)[0][None])
    mean, spread = torch.tensor(normalization)
    expected = call(((crops / 255 - mean) / spread).permute(0, 3, 1, 2))[0, skipped:]
    expected = (expected - expected.mean(1, True)) / expected.std(1, keepdim=True, correction=0)
    tokens = encoder._readers[pinned(folder).encoder_checksum].tokens(crops)[0]
    np.testing.assert_allclose(tokens, expected.reshape(side, side, -1), atol=1e-3)


@needs_the_extra
@pytest.mark.parametrize(
    ("name", "kind", "changes", "normalization", "side", "skipped"),
    [
        ("phikon", "ViT", {"patch_size": 16, "intermediate_size": 32}, IMAGENET, 14, 1),
        ("phikon-v2", "Dinov2", {"patch_size": 16}, IMAGENET, 14, 1),
        ("midnight", "Dinov2", {"use_swiglu_ffn": True, "image_size": 518}, 2 * [3 * [0.5]], 16, 1),
        ("unknown", "Dinov2WithRegisters", {}, IMAGENET, 16, 5),
    ],
)
def test_transformers_layouts(tmp_path, name, kind, changes, normalization, side, skipped):
    call = write_transformers(tmp_path / name, kind, **changes)
    check_tokens(tmp_path / name, call, normalization, side, skipped)


@needs_the_extra
@pytest.mark.parametrize(
    "name", ["UNI", "UNI2-h", "Virchow", "Virchow2", "H-optimus-0", "H-optimus-1", "H0-mini", "unknown"]
)
def test_timm_layouts(tmp_path, monkeypatch, name):
    import torch

    gated = {"mlp_layer": import_timm().layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    scaled, small = {"init_values": 1e-5, "num_classes": 0}, {"depth": 1, "embed_dim": 48}
    uni2 = {"num_heads": 24, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8, **small}
    monkeypatch.setitem(
        CARDS, "uni2-h", CARDS["uni2-h"]._replace(arguments=CARDS["uni2-h"].arguments | small)
    )
    virchow = {"reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": "", **scaled}
    optimus = "vit_giant_patch14_reg4_dinov2", {}, {"img_size": 224, **scaled}, BIOPTIMUS, 16, 5
    architecture, in_config, on_the_card, *expected = {
        "UNI": ("vit_large_patch16_224", {}, scaled, IMAGENET, 14, 1),
        "UNI2-h": ("vit_giant_patch14_224", {}, uni2 | scaled | gated, IMAGENET, 16, 9),
        "Virchow": ("vit_huge_patch14_224", virchow | {"reg_tokens": 0}, gated, IMAGENET, 16, 1),
        "Virchow2": ("vit_huge_patch14_224", virchow, gated, IMAGENET, 16, 5),
        "H-optimus-0": optimus,
        "H-optimus-1": optimus,
        "H0-mini": ("vit_base_patch14_reg4_dinov2", {"img_size": 224}, gated, BIOPTIMUS, 16, 5),
        "unknown": ("vit_tiny_patch16_224", {}, {}, [[0.4, 0.5, 0.6], [0.3, 0.2, 0.1]], 14, 1),
    }[name]
    file = "pytorch_model.bin" if "UNI" in name else "model.safetensors"
    check_tokens(
        tmp_path / name, write_timm(tmp_path / name, architecture, in_config, file, **on_the_card), *expected
    )


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"encoder": "Virchow2"}, 0.5),
        ({"encoder": "mahmoodlab/uni"}, 0.5),
        ({"encoder": "uni", "working_mpp": 1.0}, 1.0),
        ({"encoder": "facebook/dinov2-small"}, DEFAULT.working_mpp),
    ],
)
def test_a_known_encoder_brings_its_pixel_size(options, mpp):
    assert TrainingRequest.of(options).settings.working_mpp == mpp


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@needs_the_extra
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("an object", "more than tensors"),
        ("an address", "not among timm's"),
        ("a checkpoint", "argument checkpoint_path"),
        ("unstated layer scales", "no place for blocks.0.ls1"),
        ("too few layers", "it lacks blocks.1"),
        ("cut short", "fetch it again"),
        ("no weights", "neither model.safetensors"),
    ],
)
def test_a_wrong_timm_folder_is_refused(tmp_path, fault, message):
    import torch

    folder, sizes = tmp_path / "own", {"embed_dim": 24, "depth": 1, "num_heads": 2}
    scales = 1e-5 if fault == "unstated layer scales" else None
    write_timm(folder, "vit_tiny_patch16_224", file="pytorch_model.bin", init_values=scales)
    weights = folder / "pytorch_model.bin"
    {
        "an object": lambda: torch.save({"cls_token": Toucher(tmp_path / "ran")}, weights),
        "an address": lambda: change_config(folder, architecture=f"local-dir:{folder}"),
        "a checkpoint": lambda: change_config(folder, model_args=sizes | {"checkpoint_path": str(weights)}),
        "too few layers": lambda: change_config(folder, model_args=sizes | {"depth": 2}),
        "cut short": lambda: weights.write_bytes(weights.read_bytes()[:5000]),
        "no weights": weights.unlink,
    }.get(fault, list)()
    with pytest.raises(EncoderError, match=message):
        pinned(folder)
    assert not (tmp_path / "ran").exists()


@needs_the_extra
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"model_type": "resnet"}, "its type is resnet"),
        ({"num_hidden_layers": 2}, "it lacks"),
        ({"hidden_size": 48}, "not a vision transformer"),
    ],
)
def test_a_wrong_transformers_folder_is_refused(tmp_path, changes, message):
    write_transformers(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change_config(tmp_path, **changes)
    with pytest.raises(EncoderError, match=message):
        pinned(tmp_path)
    assert not (tmp_path / "ran").exists()


@needs_the_extra
def test_a_config_cannot_choose_the_attention_s_code(tmp_path):
    write_transformers(tmp_path)
    change_config(tmp_path, attn_implementation="eager", _attn_implementation_internal="eager")
    module = encoder._readers[pinned(tmp_path).encoder_checksum].network.module
    assert module.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("name", ["phikon3", "/no/such/folder", "./weights"])
def test_an_unknown_name_gets_the_known_ones(name):
    with pytest.raises(EncoderError, match=r"no such folder or encoder.*h0-mini"):
        pinned(name)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub on this machine that behaves as `hub.mood` says, and an empty cache."""
    contents, over = {"config.json": b"{}", "pytorch_model.bin": b"weights"}, threading.Event()
    refusals = {"gated": (401, "GatedRepo"), "private": (404, "RepoNotFound"), "down": (503, "")}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if server.mood == "silent":
                over.wait()
            body = contents.get(self.path.rpartition("/")[2], b"")
            status, code = refusals.get(server.mood, (200, "") if body else (404, "EntryNotFound"))
            self.send_response(status)
            headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "Content-Length": len(body)}
            for header in (headers | {"ETag": hashlib.sha1(body).hexdigest()}).items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    yield server
    over.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("mood", "cause"),
    [
        ("gated", "gated; ask for access.*HF_TOKEN"),
        ("private", "not on the hub"),
        ("down", "503"),
        ("silent", "no answer"),
    ],
)
def test_a_failed_download_is_a_prompt_error(hub, monkeypatch, mood, cause):
    hub.mood, start = mood, time.monotonic()
    if mood == "silent":
        monkeypatch.setattr("gpuroi.encoders.requirements.HUB_TIMEOUT_S", 0.3)
    with pytest.raises(EncoderError, match=f"{cause}.*--encoder-folder"):
        files.from_hub("MahmoodLab/UNI", None)
    assert time.monotonic() - start < 10


def test_a_download_then_serves_offline_and_a_dry_run_makes_none(hub):
    hub.mood = "well"
    assert files.from_hub("MahmoodLab/UNI", None, download=False) is None
    fetched = files.from_hub("MahmoodLab/UNI", None)
    assert fetched.weights.read_bytes() == b"weights"
    hub.mood = "down"
    assert files.from_hub("MahmoodLab/UNI", None) == files.from_hub("MahmoodLab/UNI", COMMIT) == fetched
