"""Shards over HTTP, in blocks, through a bounded cache."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import httpx

from ppgeo.datasets.cache import DiskCache
from ppgeo.errors import UserError, first_line, require

T = TypeVar("T")
BLOCK_BYTES = 1 << 16
RETRY_SECONDS = (0, 0.5, 2, 4, 8, 16, 30)
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class _File:
    size: int
    first_key: int
    turn: AbstractContextManager[object]
    """A lock where every request brings the whole file, so that only one thread asks for it."""


class WebStore:
    remote = True

    def __init__(self, url: str, cache_gb: float) -> None:
        try:
            self.url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise UserError(f"the shards' address is not a valid URL ({first_line(error)})") from error
        # A password or a token must not reach a log.
        self.name = str(self.url.copy_with(userinfo=b"", query=None)).rstrip("/")
        self.client = httpx.Client(follow_redirects=True, timeout=30, headers={"Accept-Encoding": "identity"})
        weakref.finalize(self, self.client.close)
        self.cache, self.lock = DiskCache(BLOCK_BYTES, cache_gb), threading.Lock()
        self.files: dict[str, _File] = {}
        self.keys_taken = 0

    def size(self, file: str) -> int:
        return self._describe(file).size

    def read(self, file: str, offset: int, length: int) -> bytes:
        known = self._describe(file)
        wanted = range(offset // BLOCK_BYTES, -(-min(offset + length, known.size) // BLOCK_BYTES))
        with known.turn:
            blocks = {number: self.cache.get(known.first_key + number) for number in wanted}
            if missing := [number for number, block in blocks.items() if block is None]:
                span = range(missing[0], missing[-1] + 1)
                blocks |= self._request("GET", file, lambda response: self._keep(response, known, span), span)
        return b"".join(block or b"" for block in blocks.values())[offset % BLOCK_BYTES :][:length]

    def _describe(self, file: str) -> _File:
        if file not in self.files:
            response = self._request("HEAD", file, lambda response: response)
            size = response.headers.get("Content-Length", "") if response.is_success else "0"
            require(size.isdecimal(), f"{self.name}/{file}: the server does not state its size")
            turn = nullcontext() if response.headers.get("Accept-Ranges") == "bytes" else threading.Lock()
            with self.lock:
                self.files.setdefault(file, _File(int(size), self.keys_taken, turn))
                self.keys_taken += -(-int(size) // BLOCK_BYTES)
        return self.files[file]

    def _keep(self, response: httpx.Response, file: _File, span: range) -> dict[int, bytes]:
        """Caches all that the server sends, which is the whole file if it ignores ranges."""
        wanted, first = {}, span.start if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
        for number, block in enumerate(response.iter_bytes(BLOCK_BYTES), first):
            if len(block) != min(BLOCK_BYTES, file.size - number * BLOCK_BYTES):
                break
            self.cache.put(file.first_key + number, block)
            if number in span:
                wanted[number] = block
        if len(wanted) < len(span):
            raise httpx.ReadError("the answer was cut short, or the file has changed")
        return wanted

    def _request(self, method: str, file: str, take: Callable[[httpx.Response], T], span: range | None = None) -> T:
        url = self.url.copy_with(path=f"{self.url.path.rstrip('/')}/{file}")
        headers = {"Range": f"bytes={span.start * BLOCK_BYTES}-{span.stop * BLOCK_BYTES - 1}"} if span else {}
        # An address that has never answered is more likely mistyped than down.
        for pause in RETRY_SECONDS if self.files else RETRY_SECONDS[:2]:
            time.sleep(pause)
            try:
                with self.client.stream(method, url, headers=headers) as response:
                    if response.is_success or (method, response.status_code) == ("HEAD", httpx.codes.NOT_FOUND):
                        return take(response)
                    cause = f"HTTP {response.status_code} {response.reason_phrase}"
                    if response.status_code not in _PASSING_FAULTS:
                        break
            except httpx.HTTPError as error:
                cause = first_line(error)
        raise UserError(f"{self.name}/{file}: could not be fetched ({cause})")
