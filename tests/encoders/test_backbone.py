import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import gpuroi
from gpuroi.encoders import backbone, requirements
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.jobs.doctor.self_check import drawn_resnet_weights
from gpuroi.ops.resnet import resnet
from tests.labelled import without_a_cluster, write_labelled
from tests.reference import resnet as reference

SILENCE_S = 0.8


@pytest.fixture
def weights_file(tmp_path):
    save_file(drawn_resnet_weights(), tmp_path / "private-name.safetensors")
    return tmp_path / "private-name.safetensors"


@pytest.fixture
def published_file():
    try:
        return huggingface_hub.hf_hub_download(
            backbone._REPOSITORY, backbone._FILE, revision=backbone._REVISION
        )
    except OSError as error:
        pytest.skip(f"ResNet-18 cannot be downloaded: {error}")


@pytest.fixture
def train_offline(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    without_a_cluster(monkeypatch)
    images, masks = write_labelled(tmp_path, [0])
    quick = {"labels": masks, "mpp": MPP, "device": "cpu", "hidden_units": 8, "restainings": 0}
    return lambda **options: gpuroi.train(images, tmp_path / "model.safetensors", **quick | options)


@pytest.mark.parametrize("source", ["weights_file", "published_file"])
def test_the_integer_network_follows_the_float_one(request, source):
    path, rgb = request.getfixturevalue(source), stained_image(256, 256)[0]
    floats = reference.resnet(rgb, load_file(path)).reshape(256, -1)
    integers = resnet(rgb, backbone.load_backbone("resnet18", path)).reshape(256, -1).astype(float)
    # Each channel has a scale of its own.
    scaled = integers * (floats * integers).sum(axis=0) / np.maximum((integers**2).sum(axis=0), 1)
    assert ((scaled - floats) ** 2).mean() < 0.2 * floats.var(axis=0).mean()


def test_the_default_is_the_published_network(published_file):
    np.testing.assert_equal(
        backbone.load_backbone("auto"), backbone.load_backbone("resnet18", published_file)
    )


def test_a_model_carries_its_backbone_but_not_the_file_s_name(train_offline, weights_file, tmp_path):
    train_offline(backbone_file=weights_file)
    weights_file.unlink()
    model, (rgb, tumor) = gpuroi.load_model(tmp_path / "model.safetensors"), stained_image(300, 300, 7)
    assert model.settings.backbone == "resnet18"
    assert ((model.predict(rgb, MPP) >= model.threshold) == tumor).mean() > 0.85
    assert b"private-name" not in (tmp_path / "model.safetensors").read_bytes()


@pytest.mark.parametrize("options", [{}, {"backbone": "auto"}, {"backbone": "resnet18"}])
def test_without_a_download_no_other_model_is_trained(train_offline, tmp_path, options):
    with pytest.raises(UsageError, match=r'could not be downloaded.*backbone_file=.*backbone="none"'):
        train_offline(**options)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.fixture
def hub(monkeypatch, tmp_path, weights_file):
    """A hub on this machine that behaves as `hub.mood` says, and an empty cache."""
    contents, over = weights_file.read_bytes(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.mood == "silent":
                over.wait()
                return
            body = b"<html>Sign in</html>" if server.mood == "a web page" else contents
            self.send_response(503 if server.mood == "down" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            step = len(body) // 12 + 1
            for part in range({"stalls": 6, "hangs up": 6, "down": 0}.get(server.mood, 12)):
                self.wfile.write(body[part * step : (part + 1) * step])
                time.sleep(SILENCE_S / 6 * (server.mood == "slow"))
            if server.mood == "stalls":
                over.wait()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.hf_hub_url", partial(huggingface_hub.hf_hub_url, endpoint=address))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(requirements, "HUB_TIMEOUT_S", SILENCE_S)
    yield server
    over.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("mood", "cause"),
    [
        ("silent", "no answer"),
        ("stalls", "no answer"),
        ("down", "503"),
        ("hangs up", "cut short"),
        ("a web page", "another file"),
    ],
)
def test_a_failed_download_is_a_prompt_error_and_caches_nothing(hub, tmp_path, mood, cause):
    hub.mood, start = mood, time.monotonic()
    with pytest.raises(UsageError, match=rf"downloaded \(.*{cause}.*--backbone-file.*--backbone none"):
        backbone.load_backbone("auto")
    assert time.monotonic() - start < 10
    assert not (tmp_path / "cache").exists()


def test_a_slow_download_finishes_and_then_serves_offline(hub, weights_file):
    hub.mood, expected = "slow", backbone.load_backbone("resnet18", weights_file)
    np.testing.assert_equal(backbone.load_backbone("auto"), expected)
    hub.mood = "down"
    np.testing.assert_equal(backbone.load_backbone("auto"), expected)
    assert huggingface_hub.try_to_load_from_cache(
        backbone._REPOSITORY, backbone._FILE, revision=backbone._REVISION
    )


def test_a_dry_run_finds_a_missing_file(train_offline, tmp_path):
    with pytest.raises(UsageError, match="mistyped: no such file"):
        train_offline(backbone_file=tmp_path / "mistyped", dry_run=True)


@pytest.mark.parametrize(
    "options", [{"backbone": "none"}, {"preset": "paper"}, {"method": "mroid", "hidden_units": None}]
)
def test_a_file_that_would_go_unused_is_refused(train_offline, weights_file, options):
    with pytest.raises(UsageError, match="backbone_file="):
        train_offline(backbone_file=weights_file, **options)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_text("<html>Sign in</html>"),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: save_file({"a": np.zeros(1)}, path),
        lambda path: save_file(
            drawn_resnet_weights() | {"layer1.0.conv1.weight": np.ones((64, 64, 1, 1))}, path
        ),
        lambda path: save_file(drawn_resnet_weights() | {"layer1.2.conv1.weight": np.ones(1)}, path),
        lambda path: save_file(drawn_resnet_weights() | {"bn1.bias": np.full(64, np.nan)}, path),
    ],
    ids=["a web page", "cut short", "another network", "ResNet-50", "ResNet-34", "not a number"],
)
def test_another_file_is_named(weights_file, damage):
    damage(weights_file)
    with pytest.raises(UsageError, match=r"private-name.*not a ResNet-18"):
        backbone.load_backbone("auto", weights_file)
