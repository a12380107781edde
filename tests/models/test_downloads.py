"""The named sets, against a loopback server that stands in for GitHub and Hugging Face."""

import hashlib
import io
import json
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from insightface.model_zoo import get_model
from insightface.utils import storage

from models.architectures import Scrfd, export, iresnet, seeded, tiny
from simswaps import ARCFACE, GENERATORS, write_simswap
from srap.cli import main
from srap.errors import SetupError
from srap.models import load_detector, load_models, load_vae, sources, swappers
from srap.swappers import load_swapper
from swappers.graphs import write_graph

PACK = "/zoo/buffalo_l.zip"
SFACE = "/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec.onnx"
YUNET = "/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx"
AURAFACE = "/fal/AuraFace-v1/resolve/main/glintr100.onnx"
VAE = "/stabilityai/sd-vae-ft-mse/resolve/main/"
RELEASES = "/neuralchen/SimSwap/releases/download/"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()
        return body or b""

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[: len(body) // 2] if self.server.drops else body)

    def log_message(self, *_):
        pass


def zipped(suffix=".onnx", /, **files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name + suffix, data)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("exports")
    return {
        "det_10g": export(seeded(Scrfd), scratch / "det.onnx", size=640).read_bytes(),
        "w600k_r50": export(seeded(tiny), scratch / "tiny.onnx").read_bytes(),
        "genderage": b"another file of the pack",
    }


@pytest.fixture
def host(exports, model_folder, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = url = f"http://127.0.0.1:{server.server_port}"
    server.requests, server.drops = [], False
    server.pack = tmp_path / ".insightface" / "models" / "buffalo_l"
    server.files = {
        PACK: zipped(**exports),
        SFACE: (model_folder / "sface.onnx").read_bytes(),
        YUNET: (model_folder / "yunet.onnx").read_bytes(),
        AURAFACE: exports["w600k_r50"],
    }
    for name, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(storage, "MODEL_ZOO_RELEASE_DOWNLOAD_URL", f"{url}/zoo/")
    monkeypatch.setattr(sources, "GITHUB", url)
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_the_default_set_reads_a_face_as_insightface_does(host, exports, tmp_path, capsys):
    arcface = export(seeded(iresnet), tmp_path / "r50.onnx", any_batch=True).read_bytes()
    host.files[PACK] = zipped(**exports | {"w600k_r50": arcface})
    models = load_models()
    assert list(models.encoders) == ["w600k_r50", "sface"]
    assert [encoder.threshold for encoder in models.encoders.values()] == [0.25, 0.363]
    printed = capsys.readouterr()
    assert "non-commercial" in printed.err
    assert not printed.out
    assert {path.stem for path in host.pack.glob("*.onnx")} == set(exports)

    crops = np.random.default_rng(0).integers(0, 256, (2, 112, 112, 3), np.uint8)
    theirs = get_model(str(host.pack / "w600k_r50.onnx")).get_feat([c[..., ::-1] for c in crops])
    ours = models.encoders["w600k_r50"](torch.from_numpy(crops).permute(0, 3, 1, 2) / 255)
    theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
    assert np.abs(theirs[0] - theirs[1]).max() > 1e-2
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_scrfd_is_decoded_as_insightface_does(host):
    detector = load_detector()
    rgb = np.random.default_rng(0).integers(0, 256, (640, 640, 3), np.uint8)
    theirs = get_model(str(host.pack / "det_10g.onnx")).forward(rgb[..., ::-1].copy(), 0)
    ours = detector(rgb.transpose(2, 0, 1) / np.float32(255), 0)
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, np.concatenate(wanted).reshape(got.shape), atol=1e-3)
    assert len(detector(np.zeros((3, 96, 32), np.float32), 0)[0]) == 2 * (48 + 12 + 3)


@pytest.mark.parametrize("name", ["buffalo_l", "open"])
def test_a_set_is_downloaded_once_and_then_listed_as_cached(host, name, capsys):
    def rows():
        assert main(["models"]) == 0
        return [row for row in capsys.readouterr().out.splitlines() if row.startswith(name)]

    assert [row.split()[-1] for row in rows()] == ["no"] * 3
    assert not host.requests
    assert main(["models", "download", name]) == 0
    assert ("non-commercial" in capsys.readouterr().err) == (name == "buffalo_l")
    host.requests.clear()
    assert len(load_models(name).encoders) == 2
    assert [row.split()[-1] in ("kB", "MB") for row in rows()] == [True] * 3
    assert not host.requests


@pytest.mark.parametrize("fault", ["missing", "dropped", "portal", "flipped", "incomplete", "hub"])
def test_a_failed_download_says_what_and_where_and_the_next_run_recovers(
    host, exports, fault, capsys
):
    good = dict(host.files)
    host.drops = fault == "dropped"
    host.files |= {
        "missing": {PACK: None},
        "portal": {PACK: b"<html>Sign in to use this network</html>"},
        "flipped": {PACK: good[PACK][:999] + b"x" * 9 + good[PACK][1008:]},
        "incomplete": {PACK: zipped(w600k_r50=exports["w600k_r50"])},
        "hub": {SFACE: None},
    }.get(fault, {})
    assert main(["models", "download"]) == 2
    message = capsys.readouterr().err.split("srap: ")[-1]
    file, address = ("sface_2021dec.onnx", SFACE) if fault == "hub" else ("det_10g.onnx", PACK)
    assert file in message and host.url + address in message and "--models DIR" in message
    assert host.pack.exists() == (fault == "hub")
    host.files, host.drops = good, False
    assert main(["models", "download"]) == 0


@pytest.mark.parametrize("present", [[], ["det_10g"]], ids=["empty", "half-filled"])
def test_a_folder_that_insightface_left_unfinished_is_completed(host, exports, present):
    host.pack.mkdir(parents=True)
    for name in present:
        (host.pack / f"{name}.onnx").write_bytes(exports[name])
    assert list(load_models().encoders) == ["w600k_r50", "sface"]


@pytest.mark.parametrize("file", ["w600k_r50.onnx", "face_recognition_sface_2021dec.onnx"])
@pytest.mark.parametrize("harm", ["cut", "one bit", "cut by insightface"])
def test_a_damaged_cached_file_stops_one_run(host, tmp_path, file, harm):
    load_models()
    (path,) = tmp_path.rglob(file)
    data = bytearray(good := path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data if harm == "one bit" else good[:5000])
    if harm == "cut by insightface":
        path.with_suffix(".sha256").unlink(missing_ok=True)
    with pytest.raises(SetupError, match=f"(?s){file} is damaged.*{host.url}.*--models DIR"):
        load_models()
    load_models()
    assert path.read_bytes() == good


def test_two_processes_share_one_download(host, exports):
    script = (
        "import sys; from insightface.utils import storage; from srap.models.sets import SETS\n"
        "storage.MODEL_ZOO_RELEASE_DOWNLOAD_URL = sys.argv[1]\n"
        "print(flush=True); input(); SETS['buffalo_l'].detector.source.fetch()"
    )
    command = [sys.executable, "-c", script, f"{host.url}/zoo/"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        for process in (one, two):
            process.stdout.readline()
        for process in (one, two):
            process.stdin.write(b"\n")
            process.stdin.flush()
    assert (one.returncode, two.returncode) == (0, 0)
    assert host.requests == [("GET", PACK)]
    assert (host.pack / "w600k_r50.onnx").read_bytes() == exports["w600k_r50"]


def test_only_the_first_download_needs_insightface_to_import(host, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setitem(sys.modules, "insightface.utils.storage", None)
        with pytest.raises(SetupError, match=r"libgl1.*opencv-python-headless"):
            load_models()
    load_models()
    monkeypatch.setitem(sys.modules, "insightface.utils.storage", None)
    assert load_models().detector.kind == "scrfd"


def test_the_vae_gives_the_latent_mean_and_recovers_from_damage(host, tmp_path):
    from diffusers import AutoencoderKL

    with pytest.raises(SetupError, match=f"(?s){host.url}{VAE}config.json.*--vae-weight 0"):
        load_vae()
    vae = seeded(lambda: AutoencoderKL(block_out_channels=(8,), norm_num_groups=4))
    host.files[VAE + "config.json"] = json.dumps(dict(vae.config)).encode()
    weights = VAE + "diffusion_pytorch_model.safetensors"
    host.files[weights] = safetensors.torch.save(vae.state_dict())[:-9]
    with pytest.raises(SetupError, match="safetensors is damaged"):
        load_vae()
    host.files[weights] = safetensors.torch.save(vae.state_dict())
    x = torch.rand(2, 3, 16, 16, requires_grad=True)
    latent = load_vae("cpu")(x)
    torch.testing.assert_close(latent, vae.encode(2 * x - 1).latent_dist.mean)
    assert latent.requires_grad


@pytest.fixture
def releases(host, tmp_path, monkeypatch):
    """SimSwap's assets, with small files in them and those files' checksums expected."""
    files = write_simswap(tmp_path / "made")
    small, large = ({name: (files / name).read_bytes()} for name in GENERATORS.values())
    host.files |= {
        RELEASES + "1.0/arcface_checkpoint.tar": (files / ARCFACE).read_bytes(),
        RELEASES + "1.0/checkpoints.zip": zipped("", **small, **{"../other": b"unwanted"}),
        RELEASES + "512_beta/512.zip": zipped("", **large),
    }
    for source in swappers.SWAPPERS["simswap224"]:
        monkeypatch.setitem(vars(source), "sha256", sources.sha256(files / source.file))
    host.kept = tmp_path / "cache" / "srap" / "SimSwap"
    return host


@pytest.mark.parametrize("name", ["simswap224", "simswap512"])
def test_simswap_is_downloaded_once_under_its_licence(releases, name, capsys):
    assert main(["models", "download", name]) == 0
    assert capsys.readouterr().err.count("Licence: CC BY-NC 4.0") == 2
    assert load_swapper(name).fingerprint == load_swapper(releases.kept).fingerprint
    assert len(releases.requests) == 2
    kept = {path.suffix for path in releases.kept.parent.rglob("*") if path.is_file()}
    assert kept - {".lock"} == {".pth", ".tar", ".sha256"}
    assert main(["models"]) == 0
    rows = [row for row in capsys.readouterr().out.splitlines() if row.startswith(name)]
    assert len(rows) == 2 and all(
        "CC BY-NC 4.0" in row and row.rstrip().endswith(("kB", "MB")) for row in rows
    )


@pytest.mark.parametrize("fault", ["missing", "dropped", "portal", "another", "empty"])
def test_a_failed_simswap_download_keeps_nothing(releases, fault, capsys):
    good, asset = dict(releases.files), RELEASES + "1.0/checkpoints.zip"
    releases.drops = fault == "dropped"
    releases.files[asset] = {
        "missing": None,
        "portal": b"<html>Sign in to use this network</html>",
        "another": zipped("", **{GENERATORS[224]: b"another file"}),
        "empty": zipped(),
    }.get(fault, good[asset])
    assert main(["models", "download", "simswap224"]) == 2
    message = capsys.readouterr().err
    assert releases.url + asset in message
    assert {"dropped": "bytes early", "another": "SHA-256"}.get(fault, "retry") in message
    assert {path.suffix for path in (releases.kept / "people").iterdir()} <= {".lock"}
    releases.files, releases.drops = good, False
    assert main(["models", "download", "simswap224"]) == 0


def test_a_damaged_simswap_file_stops_one_run(releases):
    good = load_swapper("simswap512").fingerprint
    with (releases.kept / GENERATORS[512]).open("ab") as file:
        file.write(b"x")
    with pytest.raises(SetupError, match="is damaged"):
        load_swapper("simswap512")
    assert load_swapper("simswap512").fingerprint == good


def test_simswaps_arcface_is_added_to_a_set_or_a_folder(releases, model_folder):
    assert list(load_models("open+simswap512").encoders) == ["simswap512", "auraface", "sface"]
    models = load_models(f"{model_folder}+simswap224")
    assert load_swapper("simswap512").seen_in(models) == "simswap224"


def test_an_onnx_swapper_is_downloaded_with_its_encoder(host, tmp_path, capsys):
    graph = write_graph(tmp_path, "hyperswap_1a_256")
    host.files[f"/facefusion/models-3.3.0/resolve/main/{graph.name}"] = graph.read_bytes()
    assert main(["models", "download", "hyperswap"]) == 0
    licences = capsys.readouterr().err
    assert "ResearchRAIL" in licences and "non-commercial" in licences
    assert load_swapper("hyperswap").seen_in(load_models()) == "w600k_r50"
