"""Reads a shards folder from a web server, through a bounded cache on disk.

Files are divided into blocks of equal size. A read downloads the blocks that are not cached yet with a range
request, and retries if the connection or the server fails for a while. A server that ignores ranges works too: it
sends the whole file, and all of that is cached.
"""

import math
import re
import threading
import time
import weakref
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import httpx

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.datasets.shards.cache import DiskCache

BLOCK_BYTES = 1 << 16
"""The unit in which files are downloaded and cached."""
RETRY_SECONDS = (0, 0.5, 2, 4, 8, 16, 30)
"""The pause before each attempt at a request."""
_TRANSIENT_ERRORS = (408, 429, 500, 502, 503, 504)
"""HTTP statuses that are worth another attempt."""
_MISSING = (httpx.codes.NOT_FOUND, httpx.codes.GONE)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-(\d{1,18})/(?:(\d{1,18})|\*)", re.IGNORECASE)
_FORBIDDEN = "HTTP 403 Forbidden: access is denied, or the file does not exist"


@dataclass(frozen=True)
class _RemoteFile:
    """What is known about one file on the server."""

    size: int
    """In bytes; 0 if it is missing."""
    first_key: int
    """The cache key of its first block. Its other blocks have the keys that follow."""
    download_lock: AbstractContextManager[object]
    """A real lock only if every request brings the whole file, so that just one thread asks for it."""


class HttpStorage:
    """The `Storage` of a folder on a web server. Several threads may read at once.

    Args:
        url: The folder's address. Its credentials and its query go with the request for each file.
        cache_gb: The most disk space for downloaded blocks.
    """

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
        self.cache = DiskCache(BLOCK_BYTES, cache_gb)
        self._files: dict[str, _RemoteFile] = {}
        self._files_lock = threading.Lock()
        self._forbidden_files: set[str] = set()
        self._next_cache_key = 0

    def size(self, file: str) -> int:
        """Return the file's size in bytes, or 0 if it is missing."""
        return self._describe(file).size

    def read(self, file: str, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset` on, or fewer if the file ends first."""
        info = self._describe(file)
        end = min(offset + length, info.size)
        block_numbers = range(offset // BLOCK_BYTES, math.ceil(end / BLOCK_BYTES))
        with info.download_lock:
            blocks = {number: self.cache.get(info.first_key + number) for number in block_numbers}
            missing = [number for number, block in blocks.items() if block is None]
            if missing:
                blocks |= self._download_blocks(file, range(missing[0], missing[-1] + 1))
        data = b"".join(block or b"" for block in blocks.values())
        start = offset % BLOCK_BYTES
        return data[start:][:length]

    def access_hint(self, file: str) -> str:
        """Return a remark to append to a message, if the file seems missing because the server forbade it."""
        return f" ({_FORBIDDEN})" if file in self._forbidden_files else ""

    def _describe(self, file: str) -> _RemoteFile:
        """Return what is known about the file. On first use, ask for its size and reserve its cache keys."""
        if file not in self._files:
            size, sends_ranges = self._request_size(file)
            download_lock = nullcontext() if sends_ranges else threading.Lock()
            with self._files_lock:
                self._files.setdefault(file, _RemoteFile(size, self._next_cache_key, download_lock))
                self._next_cache_key += math.ceil(size / BLOCK_BYTES)
        return self._files[file]

    def _request_size(self, file: str) -> tuple[int, bool]:
        """Return the file's size, 0 if it is missing, and whether the server sends ranges of it.

        It asks for the first byte, since servers may refuse HEAD, and need not announce that they send ranges.
        """

        def read_size(response: httpx.Response) -> tuple[int | None, bool]:
            if response.status_code == httpx.codes.FORBIDDEN:
                self._forbidden_files.add(file)
            if not response.is_success:
                return 0, False
            if response.status_code != httpx.codes.PARTIAL_CONTENT:
                return _body_size(response), False
            _, _, size = self._content_range(response, file)
            response.read()  # Keeps the connection open.
            return size, True

        # Only an empty file has no first byte.
        missing_or_empty = [*_MISSING, httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE]
        if self._files:  # S3 answers 403 for a missing file. Before any file has been read, it means no access.
            missing_or_empty.append(httpx.codes.FORBIDDEN)
        size, sends_ranges = self._request(file, read_size, offsets=range(1), expected_errors=missing_or_empty)
        if size is None:
            size = self._request(file, _body_size)
        return size, sends_ranges

    def _download_blocks(self, file: str, block_numbers: range) -> dict[int, bytes]:
        """Download and cache consecutive blocks of the file, and return them by their numbers."""
        info = self._files[file]
        wanted = range(block_numbers.start * BLOCK_BYTES, min(block_numbers.stop * BLOCK_BYTES, info.size))
        data = b""
        while len(data) < len(wanted):  # A server may send less than was asked for.
            remaining = wanted[len(data) :]
            read_body = partial(self._read_range, file, remaining)
            data += self._request(file, read_body, remaining, [httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE])

        blocks = {}
        for position, number in enumerate(block_numbers):
            blocks[number] = data[position * BLOCK_BYTES : (position + 1) * BLOCK_BYTES]
            self.cache.put(info.first_key + number, blocks[number])
        return blocks

    def _read_range(self, file: str, wanted: range, response: httpx.Response) -> bytes:
        """Read the file's bytes at the offsets `wanted` from a `response`, or at least the first of them."""
        info = self._files[file]
        changed = f"{self.name}/{file}: has changed on the server since it was opened"
        require(response.is_success, changed)
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            require(_stated_size(response) in (None, info.size), changed)
            return self._read_whole_file(info, wanted, response)
        first, last, size = self._content_range(response, file)
        require(size in (None, info.size), changed)
        require(
            first <= wanted.start <= last,
            f"{self.name}/{file}: the server sent bytes {first}-{last} when asked for {wanted[0]}-{wanted[-1]}",
        )
        body = response.read()
        if len(body) != last - first + 1:
            raise httpx.ReadError("the answer is not as long as its Content-Range says")
        return body[wanted.start - first : wanted.stop - first]

    def _read_whole_file(self, info: _RemoteFile, wanted: range, response: httpx.Response) -> bytes:
        """Cache all of a file from a server that ignores ranges, and return the bytes at the offsets `wanted`."""
        data = b""
        for number, block in enumerate(response.iter_bytes(BLOCK_BYTES)):
            offset = number * BLOCK_BYTES
            if len(block) != min(BLOCK_BYTES, info.size - offset):
                break
            self.cache.put(info.first_key + number, block)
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

    def _request[T](
        self,
        file: str,
        read_response: Callable[[httpx.Response], T],
        offsets: range | None = None,
        expected_errors: Collection[int] = (),
    ) -> T:
        """Send a GET request, with retries, and return what `read_response` makes of the answer.

        Args:
            file: The file to ask for.
            read_response: Is called with a successful answer. If it raises an `httpx.HTTPError`, the request is
                tried again.
            offsets: The bytes to ask for. By default, the whole file.
            expected_errors: Error statuses that go to `read_response` too.
        """
        url = self.url.copy_with(path=f"{self.url.path.rstrip('/')}/{file}")
        headers = {"Range": f"bytes={offsets[0]}-{offsets[-1]}"} if offsets else {}
        # An address that has never answered is more likely mistyped than down.
        pauses = RETRY_SECONDS if self._files else RETRY_SECONDS[:2]
        for pause in pauses:
            time.sleep(pause)
            try:
                with self.client.stream("GET", url, headers=headers) as response:
                    status = response.status_code
                    if response.is_success or status in expected_errors:
                        return read_response(response)
                    cause = _FORBIDDEN if status == httpx.codes.FORBIDDEN else f"HTTP {status} {response.reason_phrase}"
                    if status not in _TRANSIENT_ERRORS:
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
