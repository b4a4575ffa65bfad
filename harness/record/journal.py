"""An event CSV written as the events happen, so that it outlives a crash."""

import itertools
import logging
import os
from pathlib import Path

from allocators.api import Image
from harness.system.files import protect_cell

HEADER = "op,id,size,shape,dtype,scope,label\n"

log = logging.getLogger("allocbench")


class Journal:
    """Each event is one appending write, which the kernel orders.

    A lock would deadlock: the garbage collector may free a buffer in the middle of any call.
    """

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._process = os.getpid()
        self._ids = itertools.count()
        self._write(HEADER)

    def alloc(self, nbytes: int, image: Image | None, label: str) -> int:
        id, form = next(self._ids), ",,"
        if image:
            form = f"{image.height}x{image.width}x{image.channels},{image.dtype},global.texture"
        cell = protect_cell(" ".join(label.splitlines())).replace('"', '""')
        self._write(f'alloc,{id},{nbytes},{form},"{cell}"\n')
        return id

    def free(self, id: int) -> None:
        self._write(f"free,{id},,,,,\n")

    def trim(self) -> None:
        self._write("trim,,,,,,\n")

    def close(self) -> None:
        self._file.close()

    def _write(self, line: str) -> None:
        # A forked child shares the file, and would repeat its parent's ids.
        if self._file.closed or os.getpid() != self._process:
            return
        try:
            self._file.write(line.encode(errors="replace"))
        except ValueError:  # another thread ended the recording just now
            return
        except OSError as error:
            self._file.close()
            log.warning("%s: %s; the recording ends here", self._file.name, error.strerror)
