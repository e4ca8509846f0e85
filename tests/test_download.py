"""`lidarkd download`, against a server on this machine's loopback address."""

import hashlib
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest
import timm
import torch
from safetensors.torch import save_file

from lidarkd_edu import LidarKDError, cli, load_config, train
from lidarkd_edu.config import DINOV2
from lidarkd_edu.data import download

FILES = {"sequences/00/a.bin": b"first", "sequences/00/b.bin": b"second", "c.txt": b"third"}
EXTRAS = {"unlabelled/d.bin": b"fourth", f"{DINOV2}.safetensors": b"fifth"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve FILES. Yields their folder, and the list of paths that were asked for."""
    folder, asked = tmp_path / "served", []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        lines = []
        for name, content in (FILES | EXTRAS).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            url = f"http://127.0.0.1:{http.server_port}/{name}"
            lines.append(f"{name} {hashlib.sha256(content).hexdigest()} {url}\n")
        (tmp_path / "sources.txt").write_text("".join(lines))
        monkeypatch.setattr(download, "SOURCES", tmp_path / "sources.txt")
        monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, asked
        http.shutdown()


def test_it_fetches_everything_once_and_shows_the_licence(server, tmp_path, capsys):
    out = tmp_path / "my scans"
    for _ in range(2):
        cli.download(out)
    assert {name: (out / name).read_bytes() for name in FILES} == FILES
    assert len(server[1]) == len(FILES)
    assert "non-commercial" in capsys.readouterr().out
    assert "Behley" in (out / "DATA_LICENCE.txt").read_text()


def test_unlabelled_scans_and_the_encoder_come_when_asked_for(server, tmp_path, lidarkd):
    for option, name in zip(["--unlabelled", "--encoder"], EXTRAS, strict=True):
        assert not (tmp_path / "out" / name).exists()
        lidarkd("download", "--out", tmp_path / "out", option)
        assert (tmp_path / "out" / name).read_bytes() == EXTRAS[name]


@pytest.mark.parametrize(("fault", "cause"), [("gone", "HTTPError"), ("cut", "hash is wrong")])
def test_a_failure_keeps_no_bad_file_and_resumes(server, tmp_path, fault, cause):
    (folder, asked), out, name = server, tmp_path / "out", "sequences/00/b.bin"
    (folder / name).unlink() if fault == "gone" else (folder / name).write_bytes(b"sec")
    with pytest.raises(LidarKDError, match=rf"b\.bin.*{cause}.*run this again"):
        download.download(out)
    assert [path.name for path in (out / "sequences/00").iterdir()] == ["a.bin"]
    (folder / name).write_bytes(FILES[name])
    assert download.download(out) == 2
    assert asked.count("/sequences/00/a.bin") == 1


def test_a_users_own_file_is_not_replaced(server, tmp_path):
    (tmp_path / "c.txt").write_text("mine")
    with pytest.raises(LidarKDError, match=r"c\.txt differs"):
        download.download(tmp_path)
    assert (tmp_path / "c.txt").read_text() == "mine" and not server[1]


def test_the_listed_hashes_are_those_of_the_real_scans(real):
    lines = [line.split() for line in download.SOURCES.read_text().splitlines()[1:]]
    listed = {name: sha256 for name, sha256, _ in lines if name.startswith("sequences/")}
    files = [path for path in (real / "sequences").rglob("*") if path.is_file()]
    assert listed == {
        path.relative_to(real).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }


def test_training_takes_the_weights_beside_the_scans(tree, monkeypatch):
    name = download.SOURCES.read_text().splitlines()[-1].split()[0]
    weights = timm.create_model("resnet34").state_dict()
    save_file(weights, tree / name)
    shutil.rmtree(tree / "sequences/08")
    models = []
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", None)  # No network.
    monkeypatch.setattr(
        "lidarkd_edu.training.loop.Loop.run", lambda s: models.append(s.trainer.model)
    )
    before = sorted(tree.rglob("*"))
    config = load_config("laptop", teachers="both", augmentation={"paste": 0})
    train(config, tree, device="cpu", quiet=True)
    assert torch.equal(models[0].image.encoder.conv1.weight, weights["conv1.weight"])
    assert sorted(tree.rglob("*")) == before

    (tree / name).write_bytes(b"cut")
    with pytest.raises(LidarKDError, match="cut short"):
        train(config, tree, quiet=True)
