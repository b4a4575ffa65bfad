"""`list`: the policies, the bundled traces and the devices."""

import enum
import functools
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from allocators import registry
from allocators.errors import InputError
from allocators.specs.params import spell
from allocators.specs.plugins import BrokenPolicy
from harness import corpus
from harness.cli import options
from harness.cli.output import Format, emit, progress, say
from harness.devices import discovery
from harness.loading import load_bundled
from harness.report import text
from harness.report.tables import Table

Listing = tuple[list[dict[str, Any]], Table]


class Topic(enum.StrEnum):
    POLICIES = "policies"
    TRACES = "traces"
    DEVICES = "devices"


def show(
    topic: Annotated[
        Topic | None, typer.Argument(metavar="TOPIC", help="One list; all three by default.")
    ] = None,
    allocators: options.Specs = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """List the policies, bundled traces and devices.

    With -a it lists just those policies, which may be your own.
    """
    if allocators and topic not in (None, Topic.POLICIES):
        raise InputError(f"-a names policies, not {topic}; leave one of them out")
    topic = Topic.POLICIES if allocators else topic
    policies = functools.partial(_policies, allocators or [])
    makers: dict[Topic, Callable[[], Listing]] = {
        Topic.POLICIES: policies,
        Topic.TRACES: _traces,
        Topic.DEVICES: _devices,
    }
    with progress("looking"):
        found = {name.value: make() for name, make in makers.items() if topic in (None, name)}
    flat = [
        {"list": name} | record | _flat_parameters(record)
        for name, (records, _) in found.items()
        for record in records
    ]
    document = {name: records for name, (records, _) in found.items()}
    emit(format, document, flat, {name.title(): table for name, (_, table) in found.items()})


def _flat_parameters(record: dict[str, Any]) -> dict[str, Any]:
    if "parameters" not in record:
        return {}
    return {"parameters": [_setting(parameter) for parameter in record["parameters"]]}


def _setting(parameter: dict[str, Any]) -> str:
    default = "VALUE" if parameter["required"] else parameter["default"]
    return f"{parameter['name']}={spell(default)}"


def _policies(specs: list[str]) -> Listing:
    records: list[dict[str, Any]] = []
    rows = []
    for name in [registry.split_spec(spec)[0] for spec in specs] or registry.registered():
        try:
            policy = registry.lookup(name)
        except (InputError, BrokenPolicy) as error:
            if specs:
                raise InputError(str(error)) from None
            say(f"warning: the plug-in {name} does not load: {error}")
            continue
        parameters = [
            {
                "name": p.name,
                "required": p.required,
                "default": None if p.required else _plain(p.default),
                "choices": list(p.choices),
                "help": p.about.help,
                "tune": [spell(value) for value in p.about.tune],
            }
            for p in policy.parameters()[0].values()
        ]
        record = {"name": name, "foresight": policy.foresight, "summary": policy.summary}
        records.append(record | {"parameters": parameters})
        rows.append((name + " (foresight)" * policy.foresight, policy.summary))
        for parameter, p in zip(parameters, policy.parameters()[0].values(), strict=True):
            choices = f" ({', '.join(p.choices)})" if p.choices else ""
            tuned = " [tuned]" * bool(p.about.tune)
            rows.append((f"  {_setting(parameter)}", f"  {p.about.help}{choices}{tuned}"))
    return records, Table(("policy and defaults", "what it does"), rows)


def _plain(value: object) -> object:
    """A default as JSON can hold it."""
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or isinstance(value, int | str | None) else str(value)


def _traces() -> Listing:
    traces = load_bundled("all")
    records = [
        {
            "name": trace.name,
            "allocations": len(trace),
            "peak_live_bytes": trace.peak_live_bytes,
            "origin": corpus.ORIGINS[trace.name],
        }
        for trace in traces
    ]
    rows = [
        (
            t.name,
            text.count(len(t)),
            text.size(t.peak_live_bytes),
            corpus.ORIGINS[t.name].partition(";")[0],
        )
        for t in traces
    ]
    return records, Table(("trace", "allocations", "peak live", "workload"), rows)


def _devices() -> Listing:
    records: list[dict[str, Any]] = [{"name": "sim", "kind": "simulated"}]
    rows = [("sim", "simulated; no limits")]
    for found in discovery.discover():
        from harness.devices.opencl import limits_of

        limits, memory = limits_of(found.device), found.device.global_mem_size
        name = f"opencl:{found.name}"
        record = {"name": name, "kind": found.kind, "platform": found.platform}
        records.append(record | {"memory_bytes": memory} | asdict(limits))
        extent = f"images up to {limits.max_image_width}x{limits.max_image_height}"
        about = (
            f"{found.kind}, {found.platform}; {text.size(memory)}, blocks up to "
            f"{text.size(limits.max_block_bytes)}, {extent if limits.images else 'no images'}"
        )
        rows.append((name, about))
    if len(rows) == 1:
        say(f"warning: {discovery.no_device_message()}")
    return records, Table(("device", "what it is"), rows)
