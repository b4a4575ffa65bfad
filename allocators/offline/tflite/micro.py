import numpy as np

from allocators.api import Limits, Request
from allocators.errors import Unsupported
from allocators.lifetimes import Lifetimes
from allocators.offline.tflite.arena import ALIGNMENT, MAX_HEAD_BYTES, UNPLACED, Head, MicroModel
from allocators.parts.tensors import memory_scope
from allocators.planned import Plan

ON_TOP = "the arena's persistent part comes on top"


class TFLiteMicro:
    """The plan that TensorFlow Lite Micro makes: largest first, each in the lowest gap.

    Sizes round up to 16 bytes. On a `.tflite` it has the scratch buffers of the reference kernels,
    and follows a plan that the model holds, as the runtime does. It is the planned head of the
    arena, and not the persistent tail. The cost is quadratic, and nothing bounds the waste.
    """

    def __init__(self) -> None:
        self._model: MicroModel | None = None

    def expect_model(self, model: MicroModel) -> None:
        self._model = model

    def plan(self, lifetimes: Lifetimes, limits: Limits) -> Plan:
        return plan_of(self._model or _as_model(lifetimes), lifetimes)


def plan_of(model: MicroModel, lifetimes: Lifetimes) -> Plan:
    if model.refusal:
        raise Unsupported(model.refusal)
    head = model.head
    offsets = head.offsets()
    if (height := head.height(offsets)) > MAX_HEAD_BYTES:
        raise Unsupported(f"the runtime has no arena of {height:,} bytes, past 2 GiB; use greedy")
    offset = np.append(offsets, 0)[model.buffer] + model.within
    room = np.append(head.nbytes, 0)[model.buffer] - model.within
    # A row may be only a part of its buffer.
    granted = np.where(room - lifetimes.nbytes < ALIGNMENT, room, lifetimes.nbytes)
    granted = np.maximum(granted, lifetimes.nbytes)
    scope = memory_scope(lifetimes.forms[lifetimes.form[0]].scope) if len(lifetimes) else "global"
    arena = Request(height, ALIGNMENT, scope=scope)
    return Plan([arena], np.zeros_like(offset), offset, granted, note=model.note)


def _as_model(lifetimes: Lifetimes) -> MicroModel:
    """Any other trace, with its rows for tensors."""
    forms = [lifetimes.forms[code] for code in np.unique(lifetimes.form)]
    if any(form.image for form in forms):
        raise Unsupported("an arena holds no textures; use --flatten-images")
    if len({memory_scope(form.scope) for form in forms}) > 1:
        raise Unsupported("its one arena cannot serve several scopes; use greedy")
    if any(ALIGNMENT % form.alignment for form in forms):
        raise Unsupported(f"it aligns to {ALIGNMENT} bytes and no more; use greedy")
    if lifetimes.nbytes.max(initial=0) > MAX_HEAD_BYTES:
        raise Unsupported("the runtime has no buffer past 2 GiB; use greedy")
    rows = np.flatnonzero(lifetimes.nbytes)
    sizes = -(-lifetimes.nbytes[rows] // ALIGNMENT) * ALIGNMENT
    head = Head(lifetimes.start[rows], lifetimes.end[rows] - 1, sizes, np.full(len(rows), UNPLACED))
    buffer = np.full(len(lifetimes), -1)
    buffer[rows] = np.arange(len(rows))
    note = f"no kernel's scratch is counted, which takes the .tflite with its own shapes; {ON_TOP}"
    return MicroModel(head, buffer, np.zeros_like(buffer), note)
