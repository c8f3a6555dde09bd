import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import ppgeo
from ppgeo.datasets import web_store
from ppgeo.datasets.cache import DiskCache
from ppgeo.datasets.clips import Clips
from ppgeo.datasets.shards import Shards

TINY = ("--init", "random:test_resnet", "--batch-size", 3, "--steps", 2)


class Handler(SimpleHTTPRequestHandler):
    """Hangs up halfway through the answers that `server.drops` picks by their number."""

    def do_GET(self):
        data, wanted = Path(self.translate_path(self.path)).read_bytes(), self.headers["Range"]
        self.server.requests.append(self.path)
        first, last = map(int, re.findall(r"\d+", wanted)) if self.server.ranges else (0, len(data))
        data = data[first : last + 1]
        self.send_response(206 if self.server.ranges else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if self.server.drops(len(self.server.requests)) else data)

    def log_message(self, *_):
        pass


@contextmanager
def served(folder, ranges=True, drops=lambda number: False):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.ranges, server.drops, server.requests = ranges, drops, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(web_store, "RETRY_SECONDS", (0,) * 7)


def everything(shards):
    clips = Clips(shards, 3)
    return clips.read(range(len(clips)))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_url_gives_the_same_clips_and_is_read_once(shards, ranges):
    with served(shards, ranges) as server:
        remote = Shards(server.url)
        torch.testing.assert_close(everything(remote), everything(Shards(shards)), equal_nan=True)
        asked = len(server.requests)
        everything(remote)
        assert len(server.requests) == asked


def test_training_over_dropped_connections_and_a_tiny_cache_equals_training_from_disk(tmp_path, shards, command):
    with served(shards, drops=lambda number: number % 5 == 0) as server:
        command("pretrain", server.url, "--out", tmp_path / "web", "--cache-gb", 2e-4, *TINY)
    command("pretrain", shards, "--out", tmp_path / "disk", *TINY)
    assert len(server.requests) > 30
    weights = (load_file(tmp_path / name / "motion/last.safetensors") for name in ("web", "disk"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_server_that_stays_down_is_named_without_the_password(tmp_path, shards, refusal):
    with served(shards, drops=lambda number: number > 3) as server:
        url = server.url.replace("//", "//me:secret@") + "/?token=secret"
        line = refusal("pretrain", url, "--out", tmp_path, *TINY)
        assert "is not a shards folder" in refusal("pretrain", server.url + "/elsewhere", "--out", tmp_path)
    assert re.search(r"\.tar: could not be fetched", line) and "secret" not in line


def test_the_cache_keeps_to_its_size_and_never_mixes_keys():
    cache = DiskCache(984, gigabytes=1e-5)
    for key in range(25):
        cache.put(key, bytes([key]) * (900 + key))
    assert [cache.get(key) for key in range(26)] == [None] * 15 + [bytes([k]) * (900 + k) for k in range(15, 25)] + [
        None
    ]


def test_damage_is_named_and_skipped_up_to_a_share(tmp_path, shards, caplog):
    (shard,) = shutil.copytree(shards, tmp_path / "shards").glob("*.tar")
    data = bytearray(shard.read_bytes())
    data[2000] ^= 1
    shard.write_bytes(data)
    batch = everything(damaged := Shards(tmp_path / "shards"))
    assert damaged.damaged_frames == 1 and 0 not in batch["frame"] and shard.name in caplog.text
    shard.write_bytes(data[: int(0.97 * len(data))])
    assert 1 < Shards(tmp_path / "shards").damaged_frames < 0.05 * damaged.first_frames[-1]
    shard.write_bytes(data[: int(0.8 * len(data))])
    with pytest.raises(ppgeo.UserError, match=f"{shard.name}: is truncated.*over 5%"):
        Shards(tmp_path / "shards")
