"""How PyTorch rounds a request, with and without `roundup_power2_divisions`."""

import re
from collections.abc import Callable

from allocators.errors import InputError
from allocators.parts.units import round_up

GRANULE = 512
MIB = 1 << 20
SMALL_REQUEST = MIB


def parse_divisions(text: str) -> int | str:
    """Check `4`, or `[256:1,512:2,>:8]`: the divisions below each size in MiB, and above."""
    text = "".join(text.split())
    if re.fullmatch(r"\d{1,9}|\[(\d{1,9}:\d{1,9},)*(\d{1,9}|>):\d{1,9}\]", text, re.ASCII):
        numbers = map(int, re.findall(r"\d+", text))
        if not any(number & (number - 1) for number in numbers):
            return int(text) if text.isdigit() else text
    raise InputError(f"{text!r} is not made of powers of two; write 4, or [256:1,512:2,>:8]")


def rounder(divisions: int | str) -> Callable[[int], int]:
    if not divisions:
        return lambda nbytes: (nbytes + GRANULE - 1) & -GRANULE
    pairs = re.findall(
        r"(\d+|>):(\d+)", divisions if isinstance(divisions, str) else f">:{divisions}"
    )
    bands = sorted((float("inf") if top == ">" else int(top) * MIB, int(n)) for top, n in pairs)

    def rounded(nbytes: int) -> int:
        parts = next((parts for top, parts in bands if nbytes < top), 0)
        if parts > 1 and nbytes > GRANULE * parts:
            return round_up(nbytes, (1 << (nbytes.bit_length() - 1)) // parts)
        return round_up(nbytes, GRANULE)

    return rounded
