"""An event CSV written as the events happen, so that it outlives a crash."""

import csv
import io
import itertools
import logging
import os
from pathlib import Path

from allocators.api import Image
from allocators.lifetimes import Form
from harness.formats.event_csv import form_cells, label_cell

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
        id, line = next(self._ids), io.StringIO()
        form = Form(image=image, scope="global.texture") if image else Form()
        row = ["alloc", id, nbytes, *form_cells(form)[:3], label_cell(label)]
        csv.writer(line, lineterminator="\n").writerow(row)
        self._write(line.getvalue())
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
            self._file.write(line.encode(errors="backslashreplace"))
        except ValueError:  # another thread ended the recording just now
            return
        except OSError as error:
            self._file.close()
            log.warning("%s: %s; the recording ends here", self._file.name, error.strerror)
