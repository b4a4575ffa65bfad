"""A trace: a table of lifetimes, with what people call them and when caches were released."""

import functools
import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from allocators.api import Request
from allocators.errors import InputError
from allocators.lifetimes import Codes, Form, Ints, Lifetimes, Mask, Overwrite
from allocators.parts.tensors import TEXTURE_SCOPES, parse_scope
from allocators.parts.units import MAX_BYTES, round_up
from allocators.recording import Recording

TRIM = -(2**63)
"""The event code of a trim. An allocation's is its row, and a free's is `~row`."""

_BATCH_EVENTS = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What a program asked of its allocator. Make one with `load` or `Trace.from_rows`.

    Events are derived from the rows, so any subset of the rows is a valid trace.
    """

    name: str
    lifetimes: Lifetimes
    ids: NDArray[Any]
    """Each row's id: integers where all of them are, else strings."""
    label: Codes
    """Each row's index into `labels`."""
    labels: Sequence[str]
    trims: Ints
    """When caches were released. At one time, a trim follows the frees and precedes the rest."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What else the source says, such as `origin` and `fixed_bytes`."""
    recording: Recording | None = None
    """What the traced allocator did, where the source tells."""

    @classmethod
    def from_rows(
        cls,
        rows: Iterable[tuple[int, int | None, int | Request]],
        *,
        name: str = "trace",
        ids: Sequence[str | int] | None = None,
        labels: Sequence[str] | None = None,
        trims: Iterable[int] = (),
        overwrites: Iterable[tuple[int, int, int]] = (),
    ) -> Self:
        """Build from `(start, end, nbytes or Request)`. An `end` of None is never freed.

        Each of `overwrites` is `(writer's row, target's row, offset)`.
        """
        starts, ends, sizes, forms, frees = array("q"), array("q"), [], [], []
        for index, row in enumerate(rows):
            try:
                start, end, size = row
                request = size if isinstance(size, Request) else Request(size)
                check_request(request)
                starts.append(operator.index(start))
                ends.append(0 if end is None else operator.index(end))
            except InputError as error:
                raise InputError(f"{name}: row {index}: {error}") from None
            except (TypeError, ValueError, OverflowError):
                raise InputError(
                    f"{name}: row {index} is {row!r}; give (start, end, nbytes) as integers"
                ) from None
            frees.append(end is not None)
            sizes.append(request.nbytes)
            forms.append(Form.of(request))
        for what, column in (("ids", ids), ("labels", labels)):
            if column is not None and len(column) != len(starts):
                raise InputError(f"{name}: {len(column)} {what} for {len(starts)} rows; match them")
        form, known_forms = encode(forms)
        label, known_labels = encode(labels or [""] * len(starts))
        freed = np.array(frees, np.bool_)
        lifetimes = make_lifetimes(name, starts, ends, freed, sizes, form, known_forms)
        lifetimes = with_overwrites(name, lifetimes, overwrites)
        id_column = np.arange(len(starts)) if ids is None else pack_ids([str(i) for i in ids])
        trim_times = np.array(sorted(map(operator.index, trims)), np.int64)
        return cls(name, lifetimes, id_column, label, known_labels, trim_times)

    def __len__(self) -> int:
        return len(self.lifetimes)

    def __repr__(self) -> str:
        return f"<Trace {self.name!r}: {len(self):,} allocations>"

    @property
    def peak_live_bytes(self) -> int:
        return self.lifetimes.peak_live_bytes

    @property
    def has_placements(self) -> bool:
        return self.recording is not None and self.recording.plan is not None

    @functools.cached_property
    def event_codes(self) -> Ints:
        """The lifetimes' event codes, with `TRIM` in its places."""
        table = self.lifetimes
        if not len(self.trims):
            return table.event_codes
        allocs_before = np.searchsorted(np.sort(table.start), self.trims, "left")
        frees_before = np.searchsorted(np.sort(table.end[table.freed]), self.trims, "right")
        return np.insert(table.event_codes, allocs_before + frees_before, TRIM)

    @functools.cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """Each row's events: its allocation, and its free or else the number of events."""
        codes = self.event_codes
        born, died = np.empty(len(self), np.int64), np.full(len(self), len(codes), np.int64)
        for first in range(0, len(codes), _BATCH_EVENTS):  # to keep the temporaries small
            batch = codes[first : first + _BATCH_EVENTS]
            allocs = np.flatnonzero(batch >= 0)
            born[batch[allocs]] = first + allocs
            frees = np.flatnonzero((batch < 0) & (batch != TRIM))
            died[~batch[frees]] = first + frees
        return born, died

    def live_bytes(self) -> Ints:
        """The requested bytes alive after each event, trims included."""
        born, died = self.spans
        steps = np.zeros(len(self.event_codes) + 1, np.int64)
        steps[born], steps[died] = self.lifetimes.nbytes, -self.lifetimes.nbytes
        return np.cumsum(steps, out=steps)[:-1]

    def live_after(self, event: int) -> Ints:
        """The rows alive after an event."""
        born, died = self.spans
        return np.flatnonzero((born <= event) & (event < died))

    def describe(self, row: int) -> str:
        """How messages name an allocation."""
        label = self.labels[self.label[row]]
        return f"allocation {self.ids[row]}" + (f" ({label})" if label else "")

    def take(self, rows: Ints) -> Self:
        """The trace with only these rows. A recording describes all of them, so it is dropped."""
        table, ids, label = self.lifetimes.take(rows), self.ids[rows], self.label[rows]
        return replace(self, lifetimes=table, ids=ids, label=label, recording=None)

    def without_names(self) -> Self:
        """The trace with no labels or origin, and with numbers for ids, fit to be shared."""
        facts = {key: value for key, value in self.facts.items() if not isinstance(value, str)}
        blank = np.zeros(len(self), np.int32)
        return replace(self, ids=np.arange(len(self)), label=blank, labels=("",), facts=facts)

    def flatten_images(self, pitch: int) -> Self:
        """Turn each image into a `global` buffer whose rows are padded to `pitch` bytes."""
        if pitch < 1:
            raise InputError(f"a row pitch of {pitch} is too small; use 1 for no padding")
        table = self.lifetimes
        if not table.is_image.any():
            return self
        images = [form.image for form in table.forms]
        padded = [round_up(i.nbytes // i.height, pitch) * i.height if i else 0 for i in images]
        if max(padded, default=0) > MAX_BYTES:
            raise InputError(f"{self.name}: a padded image exceeds 63 bits; use a smaller pitch")
        nbytes = np.where(table.is_image, np.array(padded, np.int64)[table.form], table.nbytes)
        flat = (f._replace(image=None, scope="global") if f.image else f for f in table.forms)
        codes, forms = encode(flat)
        lifetimes = make_lifetimes(
            self.name, table.start, table.end, table.freed, nbytes, codes[table.form], forms
        )
        lifetimes = with_overwrites(self.name, lifetimes, table.overwrites)
        return replace(self, lifetimes=lifetimes, recording=None)


def check_request(request: Request) -> None:
    """Refuse a request that no program could have made."""
    if not 0 <= operator.index(request.nbytes) <= MAX_BYTES:
        raise InputError(f"size {request.nbytes} is negative or beyond 63 bits; give it in bytes")
    if not 1 <= operator.index(request.alignment) <= MAX_BYTES:
        raise InputError(f"alignment {request.alignment} is out of range; use 1 for none")
    if abs(operator.index(request.stream)) > MAX_BYTES:
        raise InputError(f"stream {request.stream} is beyond 63 bits; number the streams from 0")
    image = request.image
    if (parse_scope(request.scope) in TEXTURE_SCOPES) != (image is not None):
        raise InputError(
            f"{request} cannot be in scope {request.scope}; "
            "a texture scope needs a shape and dtype, and an image a texture scope"
        )
    if image and min(image.width, image.height, image.channels) < 1:
        raise InputError(f"{request} has an empty extent; make every extent at least 1")
    if image and image.nbytes != request.nbytes:
        raise InputError(f"size {request.nbytes} contradicts {request}; make it {image.nbytes}")


def make_lifetimes(
    name: str,
    start: ArrayLike,
    end: ArrayLike,
    freed: Mask,
    nbytes: ArrayLike,
    form: ArrayLike,
    forms: tuple[Form, ...],
) -> Lifetimes:
    """Check whole columns and join them. The `end` of a row that is not `freed` is ignored."""
    starts, ends, sizes = (np.asarray(column, np.int64) for column in (start, end, nbytes))
    for row in np.flatnonzero(freed & (ends <= starts))[:1]:
        raise InputError(
            f"{name}: row {row} ends at {ends[row]} but starts at {starts[row]}; "
            "end must exceed start"
        )
    for row in np.flatnonzero(sizes < 0)[:1]:
        raise InputError(f"{name}: row {row} has the negative size {sizes[row]}; give it in bytes")
    if not freed.all():
        horizon = int(max(starts.max(), ends.max(initial=0, where=freed)))
        if horizon == MAX_BYTES:
            raise InputError(f"{name}: its times do not fit in 63 bits; count them from 0")
        ends = np.where(freed, ends, horizon + 1)
    lifetimes = Lifetimes(starts, ends, freed, sizes, np.asarray(form, np.int32), forms)
    try:
        _ = lifetimes.peak_live_bytes
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return lifetimes


def with_overwrites(name: str, table: Lifetimes, overwrites: Iterable[Sequence[int]]) -> Lifetimes:
    """Check each `(writer, target, offset)` and add them to the table."""
    checked = []
    for index, entry in enumerate(overwrites):
        try:
            writer, target, offset = map(operator.index, entry)
            checked.append(Overwrite(writer, target, offset))
            check_overwrite(table, checked[-1])
        except InputError as error:
            raise InputError(f"{name}: overwrite {index}: {error}") from None
        except (TypeError, ValueError):
            raise InputError(
                f"{name}: overwrite {index} is {entry!r}; give (writer, target, offset) as integers"
            ) from None
    return replace(table, overwrites=tuple(checked)) if checked else table


def check_overwrite(table: Lifetimes, overwrite: Overwrite) -> None:
    """Refuse an overwrite that no plan could follow, whatever the times."""
    writer, target, offset = overwrite
    for row in (writer, target):
        if not 0 <= row < len(table):
            raise InputError(f"there is no row {row}; count the {len(table)} rows from 0")
    if writer == target:
        raise InputError("a buffer cannot overwrite itself; name another target")
    inner, outer = table.request(writer), table.request(target)
    if inner.image or outer.image or (inner.scope or "global") != (outer.scope or "global"):
        raise InputError("only flat buffers of one scope can share bytes; remove the overwrite")
    if not 0 <= offset <= outer.nbytes - inner.nbytes:
        raise InputError(
            f"a writer of {inner} at offset {offset} does not fit in a target of {outer}; "
            "correct the offset or remove the overwrite"
        )


def encode(values: Iterable[Any]) -> tuple[Codes, tuple[Any, ...]]:
    """The distinct values in order of appearance, after each value's index among them."""
    known: dict[Any, int] = {}
    codes = np.array([known.setdefault(value, len(known)) for value in values], np.int32)
    return codes, tuple(known)


def pack_ids(ids: Sequence[str]) -> NDArray[Any]:
    """Store ids as integers when that changes none of them."""
    try:
        numbers = np.fromiter(map(int, ids), np.int64, len(ids))
        if all(map(operator.eq, map(str, numbers.data), ids)):
            return numbers
    except (ValueError, OverflowError):
        pass
    return np.array(ids, object)
