import gzip
import re
import shutil
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import ppgeo
from ppgeo.datasets.shards import http
from ppgeo.datasets.shards.cache import DiskCache
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards

TINY = ("--init", "random:test_resnet", "--batch-size", 3, "--steps", 2)


class Handler(SimpleHTTPRequestHandler):
    """Answers with the `server.quirks`, and hangs up halfway through the answers that `server.drops` picks."""

    def do_HEAD(self):
        if "refuses HEAD" in self.server.quirks:
            self.send_error(405)
        else:
            super().do_HEAD()

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        quirks = self.server.quirks
        self.server.requests.append(self.path)
        if "forbids all" in quirks or not path.is_file():
            return self.send_error(403 if {"forbids all", "403 for missing"} & quirks else 404)
        data = path.read_bytes()
        headers = {}
        if self.headers["Range"] and "ignores Range" not in quirks:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            if first >= len(data):
                return self.send_error(416)
            last = min(last, len(data) - 1, first + 50_000 if "sends less" in quirks else last)
            first -= first % 100_000 if "starts earlier" in quirks else 0
            if "always starts at 0" in quirks:
                last -= first
                first = 0
            size = "*" if "unknown size" in quirks else len(data)
            headers = {"Content-Range": f"bytes {first}-{last}/{size}"}
            data = data[first : last + 1]
        self.send_response(206 if headers else 200)
        if "gzip" in quirks:
            data = gzip.compress(data, 1)
            headers = {"Content-Encoding": "gzip"}
        for name, value in (headers | {"Content-Length": len(data)}).items():
            if f"no {name}" not in quirks:
                self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):  # A client that wants only the size hangs up.
            self.wfile.write(data[: len(data) // 2] if self.server.drops(len(self.server.requests)) else data)

    def log_message(self, *_):
        pass


@contextmanager
def served(folder, *quirks, drops=lambda number: False):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.quirks = set(quirks)
        server.drops = drops
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(http, "RETRY_SECONDS", (0,) * 7)


def everything(shards):
    clips = Clips(shards, 3)
    return clips.read(range(len(clips)))


@pytest.mark.parametrize(
    "quirks",
    [
        (),
        ("ignores Range",),
        ("refuses HEAD",),
        ("refuses HEAD", "no Content-Length"),
        ("refuses HEAD", "ignores Range", "no Content-Length"),
        ("refuses HEAD", "ignores Range", "gzip"),
        ("refuses HEAD", "unknown size"),
        ("sends less",),
        ("starts earlier",),
    ],
    ids=", ".join,
)
def test_a_url_gives_the_same_clips_and_is_read_once(shards, quirks):
    with served(shards, *quirks) as server:
        remote = Shards(server.url)
        torch.testing.assert_close(everything(remote), everything(Shards(shards)), equal_nan=True)
        asked = len(server.requests)
        everything(remote)
        assert len(server.requests) == asked


@pytest.mark.parametrize(
    ("quirk", "cause"),
    [
        ("forbids all", "manifest.json: .*403 Forbidden: access is denied, or the file does not exist"),
        ("no Content-Range", "manifest.json: .*without a valid Content-Range"),
        ("always starts at 0", r"\.tar: the server sent bytes 0-\d+ when asked for"),
    ],
)
def test_a_server_that_cannot_be_used_is_named(shards, quirk, cause):
    with served(shards, quirk) as server, pytest.raises(ppgeo.UserError, match=cause):
        everything(Shards(server.url))


def test_a_missing_or_empty_shard_counts_as_lost_as_it_does_on_disk(tmp_path, shards):
    (shard,) = shutil.copytree(shards, tmp_path / "shards").glob("*.tar")
    with served(shard.parent, "refuses HEAD", "403 for missing") as server:
        shard.write_bytes(b"")
        with pytest.raises(ppgeo.UserError, match=f"{shard.name}: is truncated or missing, which loses"):
            Shards(server.url)
        shard.unlink()
        with pytest.raises(ppgeo.UserError, match=rf"{shard.name}: is truncated or missing \(HTTP 403.*which loses"):
            Shards(server.url)


@pytest.mark.parametrize("quirk", ["", "ignores Range"])
@pytest.mark.parametrize("size", [0, 5_000_000])
def test_a_shard_that_changes_on_the_server_is_named(tmp_path, shards, quirk, size):
    (shard,) = shutil.copytree(shards, tmp_path / "shards").glob("*.tar")
    with served(shard.parent, quirk) as server:
        remote = Shards(server.url)
        shard.write_bytes(bytes(size))
        with pytest.raises(ppgeo.UserError, match=f"{shard.name}: has changed on the server"):
            everything(remote)


def test_training_over_dropped_connections_and_a_tiny_cache_equals_training_from_disk(tmp_path, shards, command):
    with served(shards, drops=lambda number: number % 5 == 0) as server:
        command("pretrain", server.url, "--out", tmp_path / "web", "--cache-gb", 2e-4, *TINY)
    command("pretrain", shards, "--out", tmp_path / "disk", *TINY)
    assert len(server.requests) > 30
    weights = (load_file(tmp_path / name / "motion/last.safetensors") for name in ("web", "disk"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_server_that_stays_down_is_named_without_the_password(tmp_path, shards, refusal):
    with served(shards, drops=lambda number: number > 7) as server:
        url = server.url.replace("//", "//me:secret@") + "/?token=secret"
        line = refusal("pretrain", url, "--out", tmp_path, *TINY)
        assert "is not a shards folder" in refusal("pretrain", server.url + "/elsewhere", "--out", tmp_path)
    assert re.search(r"\.tar: could not be fetched", line) and "secret" not in line


def test_the_cache_keeps_to_its_size_and_never_mixes_keys():
    cache = DiskCache(984, gigabytes=1e-5)
    for key in range(25):
        cache.put(key, bytes([key]) * (900 + key))
    last_ten = [bytes([key]) * (900 + key) for key in range(15, 25)]
    assert [cache.get(key) for key in range(26)] == [None] * 15 + last_ten + [None]


def test_damage_is_named_and_skipped_up_to_a_limit(tmp_path, shards, caplog):
    (shard,) = shutil.copytree(shards, tmp_path / "shards").glob("*.tar")
    data = bytearray(shard.read_bytes())
    data[2000] ^= 1
    shard.write_bytes(data)
    damaged = Shards(tmp_path / "shards")
    batch = everything(damaged)
    assert damaged.damaged_frames == 1 and 0 not in batch["frame"] and shard.name in caplog.text
    shard.write_bytes(data[: int(0.97 * len(data))])
    assert 1 < Shards(tmp_path / "shards").damaged_frames < 0.05 * damaged.first_frames[-1]
    shard.write_bytes(data[: int(0.8 * len(data))])
    with pytest.raises(ppgeo.UserError, match=f"{shard.name}: is truncated.*over 5%"):
        Shards(tmp_path / "shards")
