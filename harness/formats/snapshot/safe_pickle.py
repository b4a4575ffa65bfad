"""Reads a pickle of plain data. Nothing in the file is ever imported or called."""

import functools
import io
import pickle
import pickletools
import re
from typing import Any

from allocators.errors import InputError

_MOST_MEMO_BYTE = 7  # the top byte of a memo index: some 130 million objects
_DEEP_TUPLES = re.compile(rb"(?:[\x85-\x87t](?:\x94|q.|r....)?){1000}", re.DOTALL)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise InputError(
            f"this pickle refers to {module:.60}.{name:.60}, and loading it could run code; "
            "a snapshot from torch.cuda.memory._dump_snapshot holds only plain data"
        )


def loads(data: bytes) -> Any:
    try:
        _scan(data)
        return _Unpickler(io.BytesIO(data)).load()
    except InputError:
        raise
    except Exception:  # a damaged pickle can raise nearly anything
        raise InputError("the pickle is damaged or cut short; copy or dump it again") from None


@functools.cache
def _harmless() -> re.Pattern[bytes]:
    """A run of opcodes whose arguments are short. Matching skips them at the speed of C."""
    by_length: dict[int, bytes] = {}
    for opcode in pickletools.opcodes:
        length = opcode.arg.n if opcode.arg else 0
        if length >= 0 and opcode.name not in ("STOP", "LONG_BINPUT"):
            by_length[length] = by_length.get(length, b"") + re.escape(opcode.code.encode("latin1"))
    options = [b"[%s].{%d}" % (codes, length) for length, codes in sorted(by_length.items())]
    return re.compile(b"(?:%s|r...\\x00)*+" % b"|".join(options), re.DOTALL)


def _scan(data: bytes) -> None:
    """Python's unpickler trusts lengths and memo indices, and hashes tuples by recursion.

    So one damaged byte could make it reserve gigabytes, or overflow its stack.
    """
    stream = io.BytesIO(data)
    while True:
        run = _harmless().match(data, stream.tell())
        assert run is not None
        if _DEEP_TUPLES.search(data, *run.span()):
            raise ValueError("nested too deeply")
        stream.seek(run.end())
        opcode = pickletools.code2op[stream.read(1).decode("latin1")]  # type: ignore[attr-defined]
        if opcode.name == "STOP":
            return
        argument = opcode.arg.reader(stream)
        if opcode.name.endswith("PUT") and argument > min(len(data), _MOST_MEMO_BYTE << 24):
            raise ValueError("an absurd memo index")
