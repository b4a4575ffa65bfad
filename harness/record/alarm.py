"""How a recorded program tells its parent that events were lost, even on a full disk."""

import os
from contextlib import suppress
from pathlib import Path

_ROOM_BYTES = 512
_UNKNOWN = "the recorder failed, and could not say why"


class Alarm:
    """A file whose room is taken beforehand. If even that cannot be written, its absence tells.

    A pipe would not do: the program may close descriptors that it does not know.
    """

    def __init__(self, raw: Path) -> None:
        self.path = raw.with_suffix(".status")

    def arm(self) -> None:
        self.path.write_bytes(b" " * _ROOM_BYTES)

    def sound(self, reason: str) -> None:
        try:
            with self.path.open("r+b") as file:
                file.write(reason.encode(errors="replace")[:_ROOM_BYTES])
        except OSError:
            self.remove()

    def reason(self) -> str:
        """Empty if all went well."""
        try:
            return self.path.read_text("utf-8", "replace").strip()
        except OSError:
            return _UNKNOWN

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def reason_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return f"{type(error).__name__}: {error}"
