"""Shards over HTTP, in blocks, through a bounded cache."""

import re
import threading
import time
import weakref
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import httpx

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.datasets.shards.cache import DiskCache

T = TypeVar("T")
BLOCK_BYTES = 1 << 16
RETRY_SECONDS = (0, 0.5, 2, 4, 8, 16, 30)
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_MISSING = (httpx.codes.NOT_FOUND, httpx.codes.GONE)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(?:(\d{1,18})|\*)", re.IGNORECASE)
_FORBIDDEN = "HTTP 403 Forbidden: access is denied, or the file does not exist"


@dataclass(frozen=True)
class _File:
    size: int
    first_key: int
    turn: AbstractContextManager[object]
    """A lock where every request brings the whole file, so that only one thread asks for it."""


class HttpStorage:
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
        self.forbidden: set[str] = set()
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
                blocks |= self._fetch(file, span)
        return b"".join(block or b"" for block in blocks.values())[offset % BLOCK_BYTES :][:length]

    def refusal(self, file: str) -> str:
        return f" ({_FORBIDDEN})" if file in self.forbidden else ""

    def _describe(self, file: str) -> _File:
        if file not in self.files:
            size, has_ranges = self._measure(file)
            turn = nullcontext() if has_ranges else threading.Lock()
            with self.lock:
                self.files.setdefault(file, _File(size, self.keys_taken, turn))
                self.keys_taken += -(-size // BLOCK_BYTES)
        return self.files[file]

    def _measure(self, file: str) -> tuple[int, bool]:
        """Return the file's size, 0 if it is missing, and whether the server sends ranges of it.

        It asks for the first byte, since servers may refuse HEAD, and need not announce that they send ranges.
        """

        def take(response: httpx.Response) -> tuple[int | None, bool]:
            if response.status_code == httpx.codes.FORBIDDEN:
                self.forbidden.add(file)
            if not response.is_success:
                return 0, False
            if response.status_code != httpx.codes.PARTIAL_CONTENT:
                return _body_size(response), False
            _, _, size = self._content_range(response, file)
            response.read()  # Keeps the connection open.
            return size, True

        # Only an empty file has no first byte.
        absent = [*_MISSING, httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE]
        if self.files:  # S3 answers 403 for a missing file. Before any file has been read, it means no access.
            absent.append(httpx.codes.FORBIDDEN)
        size, has_ranges = self._request(file, take, range(1), absent)
        return self._request(file, _body_size) if size is None else size, has_ranges

    def _fetch(self, file: str, span: range) -> dict[int, bytes]:
        """Download and cache the blocks with the numbers in `span`."""
        known = self.files[file]
        wanted = range(span.start * BLOCK_BYTES, min(span.stop * BLOCK_BYTES, known.size))
        data = b""
        while rest := wanted[len(data) :]:  # A server may send less than was asked for.
            take = partial(self._take_bytes, file, rest)
            data += self._request(file, take, rest, [httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE])
        blocks = {number: data[place * BLOCK_BYTES : (place + 1) * BLOCK_BYTES] for place, number in enumerate(span)}
        for number, block in blocks.items():
            self.cache.put(known.first_key + number, block)
        return blocks

    def _take_bytes(self, file: str, wanted: range, response: httpx.Response) -> bytes:
        """Return the bytes at the offsets `wanted`, or at least the first of them."""
        changed = f"{self.name}/{file}: has changed on the server since it was opened"
        require(response.is_success, changed)
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            require(_stated_size(response) in (None, self.files[file].size), changed)
            return self._take_from_whole(self.files[file], wanted, response)
        first, last, size = self._content_range(response, file)
        require(size in (None, self.files[file].size), changed)
        require(
            first <= wanted.start <= last,
            f"{self.name}/{file}: the server sent bytes {first}-{last} when asked for {wanted[0]}-{wanted[-1]}",
        )
        body = response.read()
        if len(body) != last - first + 1:
            raise httpx.ReadError("the answer is not as long as its Content-Range says")
        return body[wanted.start - first : wanted.stop - first]

    def _take_from_whole(self, file: _File, wanted: range, response: httpx.Response) -> bytes:
        """Cache all of a file from a server that ignores ranges, and return the bytes at the offsets `wanted`."""
        data = b""
        for number, block in enumerate(response.iter_bytes(BLOCK_BYTES)):
            offset = number * BLOCK_BYTES
            if len(block) != min(BLOCK_BYTES, file.size - offset):
                break
            self.cache.put(file.first_key + number, block)
            data += block[max(wanted.start - offset, 0) : max(wanted.stop - offset, 0)]
        if len(data) < len(wanted):
            raise httpx.ReadError("the answer was cut short, or the file has changed")
        return data

    def _content_range(self, response: httpx.Response, file: str) -> tuple[int, int, int | None]:
        """Return the first and last offset of a partial answer, and the file's size if the server knows it."""
        match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if match is None:
            raise UserError(f"{self.name}/{file}: the server sent a part of it without a valid Content-Range")
        return int(match[1]), int(match[2]), int(match[3]) if match[3] else None

    def _request(
        self,
        file: str,
        take: Callable[[httpx.Response], T],
        offsets: range | None = None,
        expected_errors: Collection[int] = (),
    ) -> T:
        """GET the bytes at `offsets`, or the whole file. `take` reads a success or one of the `expected_errors`."""
        url = self.url.copy_with(path=f"{self.url.path.rstrip('/')}/{file}")
        headers = {"Range": f"bytes={offsets[0]}-{offsets[-1]}"} if offsets else {}
        # An address that has never answered is more likely mistyped than down.
        for pause in RETRY_SECONDS if self.files else RETRY_SECONDS[:2]:
            time.sleep(pause)
            try:
                with self.client.stream("GET", url, headers=headers) as response:
                    status = response.status_code
                    if response.is_success or status in expected_errors:
                        return take(response)
                    cause = _FORBIDDEN if status == httpx.codes.FORBIDDEN else f"HTTP {status} {response.reason_phrase}"
                    if status not in _PASSING_FAULTS:
                        break
            except httpx.HTTPError as error:
                cause = first_line(error)
        raise UserError(f"{self.name}/{file}: could not be fetched ({cause})")


def _stated_size(response: httpx.Response) -> int | None:
    """Return the Content-Length, unless it is missing or counts compressed bytes."""
    length = response.headers.get("Content-Length", "")
    is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"
    return int(length) if length.isdecimal() and not is_compressed else None


def _body_size(response: httpx.Response) -> int:
    """Return the size of a whole file's answer, which is downloaded only if the server does not state it."""
    size = _stated_size(response)
    return sum(map(len, response.iter_bytes())) if size is None else size
