"""A file to be read, whatever its compression and encoding."""

import codecs
import functools
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from allocators.errors import InputError
from harness.formats import limits
from harness.traces.trace import Trace

_HEAD_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 18
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_NOT_STRUCTURE = bytes(sorted(set(range(256)) - set(b'"[]{}')))
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class UnknownFormat(InputError):
    """The file is no trace at all, as opposed to a damaged one."""


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end


# Spreadsheets on Windows still save in this encoding. Only ids and labels can be affected.
codecs.register_error("allocbench.cp1252", _as_windows_1252)


def _whole_if_possible(text: str) -> float:
    """Tools that know only doubles write 4096 as `4096.0`."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


class _PastLimit(Exception):
    """Not an `InputError`, so that readers let it reach the `Source`, which names the file."""


class _Inflated(io.RawIOBase):
    """Gzip data, within the limits on its size."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed = packed
        self._stream = gzip.GzipFile(fileobj=packed)
        # A bomb at the start is found here, before a parser spends minutes on its first part.
        grace = limits.EXPANSION_GRACE_BYTES
        while self.tell() <= grace and packed.tell() * limits.MAX_EXPANSION <= 2 * grace:
            if not self.read(_CHUNK_BYTES):
                break
        self.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(_CHUNK_BYTES):
            pass
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(memoryview(buffer)[:_CHUNK_BYTES])
        total = self._stream.tell()
        if total > limits.MAX_DECOMPRESSED_BYTES:
            raise _PastLimit(
                f"decompresses to more than the limit of {limits.MAX_DECOMPRESSED_BYTES:,} bytes; "
                "record a shorter run"
            )
        if total > max(limits.EXPANSION_GRACE_BYTES, limits.MAX_EXPANSION * self._packed.tell()):
            raise _PastLimit(
                f"expands beyond the limit of {limits.MAX_EXPANSION} times its size; "
                "if it really is a trace, decompress it first"
            )
        return count


class _ShortLines(io.RawIOBase):
    """Bytes within the limit on a line. Checking by the chunk costs nothing per line."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._line_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.read(min(len(buffer), _CHUNK_BYTES))
        last = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        self._line_bytes = len(chunk) - last - 1 + (self._line_bytes if last < 0 else 0)
        if self._line_bytes > limits.MAX_LINE_BYTES:
            raise _PastLimit(
                f"a line is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes; "
                "check that it is the right file"
            )
        buffer[: len(chunk)] = chunk
        return len(chunk)


class JsonStream:
    """JSON as UTF-8, within the limits on nesting and on the length of a value."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._depth = self._quotes = self._value_bytes = 0
        self._escape = self._tail = b""

    def read(self, size: int = _CHUNK_BYTES) -> bytes:
        chunk = self._text.read(size).encode("utf-8", "replace")
        # ijson's C parser crashes the process on an integer that Python refuses to convert.
        digits = self._tail + chunk.translate(_DIGITS_AS_ZERO)
        self._tail = digits[-limits.MAX_JSON_DIGITS :]
        if b"0" * (limits.MAX_JSON_DIGITS + 1) in digits:
            raise _PastLimit(
                f"its JSON holds an absurd number, past the limit of {limits.MAX_JSON_DIGITS:,} "
                "digits; check that it is the right file"
            )
        plain = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
        quotes = marks == ord('"')
        brackets = marks[~quotes & ((self._quotes + np.cumsum(quotes)) % 2 == 0)]
        steps = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
        if self._depth + np.cumsum(steps).max(initial=0) > limits.MAX_JSON_DEPTH:
            raise _PastLimit(
                f"its JSON is nested too deeply, past the limit of {limits.MAX_JSON_DEPTH} levels; "
                "check that it is the right file"
            )
        self._depth += int(steps.sum())
        self._quotes += int(quotes.sum())
        self._value_bytes = 0 if quotes.any() or len(brackets) else self._value_bytes + len(chunk)
        if self._value_bytes > limits.MAX_LINE_BYTES:
            raise _PastLimit(
                f"a JSON value is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes; "
                "check that it is the right file"
            )
        return chunk


def _read_whole(stream: IO[bytes] | JsonStream) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        content.write(chunk)
        if content.tell() > limits.MAX_IN_MEMORY_BYTES:
            raise _PastLimit(
                f"more than the limit of {limits.MAX_IN_MEMORY_BYTES:,} bytes to hold in memory; "
                "save a pipe's content to a file, or record a shorter run"
            )
    return content.getvalue()


class Source:
    def __init__(self, path: Path, name: str | None = None, device: str | None = None) -> None:
        self.path = path
        self.device = device
        """The one to read, where the file holds several."""
        self.name = name or str(path)

    @functools.cached_property
    def _piped(self) -> bytes | None:
        """A pipe can be read only once, so its content is kept."""
        if self.path.is_file():
            return None
        with self.path.open("rb") as pipe:
            return _read_whole(pipe)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") if self._piped is None else io.BytesIO(self._piped) as raw:
                compressed = raw.read(2) == b"\x1f\x8b"
                raw.seek(0)
                yield io.BufferedReader(_Inflated(raw), _HEAD_BYTES) if compressed else raw
        except _PastLimit as error:
            raise InputError(f"{self.name}: {error}") from None
        except (gzip.BadGzipFile, zlib.error, EOFError):
            raise InputError(
                f"{self.name}: the gzip data is damaged or cut short; copy the file again"
            ) from None
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"{self.name}: cannot be read: {reason}; check the path") from None

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.binary() as stream:
            yield self._decoded(io.BufferedReader(_ShortLines(stream), _HEAD_BYTES))

    @contextmanager
    def json_stream(self) -> Iterator[JsonStream]:
        with self.binary() as stream:
            yield JsonStream(self._decoded(stream))

    def _decoded(self, stream: IO[bytes]) -> IO[str]:
        return io.TextIOWrapper(stream, self._encoding, "allocbench.cp1252", newline="")

    @functools.cached_property
    def head(self) -> bytes:
        """The first bytes, by which formats are told apart."""
        with self.binary() as stream:
            return stream.read(_HEAD_BYTES)

    @functools.cached_property
    def head_text(self) -> str:
        return self.head.decode(self._encoding, "allocbench.cp1252")

    @property
    def _encoding(self) -> str:
        for mark, encoding in _BOMS:
            if self.head.startswith(mark):
                return encoding
        even, odd = self.head[0:256:2], self.head[1:256:2]
        for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
            if high.count(0) > len(high) / 2 > low.count(0):
                return encoding
        return "utf-8-sig"

    def json(self) -> Any:
        with self.json_stream() as stream:
            text = _read_whole(stream).decode()
        try:
            return json.loads(text, parse_float=_whole_if_possible)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{self.name}:{error.lineno}: not valid JSON at column {error.colno} "
                f"({error.msg}); check that the file is complete"
            ) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"{self.name}: its JSON is nested too deeply or holds an absurd number; "
                "check that it is the right file"
            ) from None


Reader = tuple[Callable[[Source], bool], Callable[[Source], Trace]]
"""Whether a file is in the format, judged by its head; and its reader."""
