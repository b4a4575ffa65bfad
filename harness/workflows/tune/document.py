"""What `tune` found, as sentences, tables and JSON."""

from collections.abc import Iterator
from typing import Any

from allocators import registry
from allocators.specs.params import split_settings
from harness.engine.result import Result
from harness.report import text
from harness.report.formats import markdown_text
from harness.report.tables import Table
from harness.workflows.tune.capacity import CapacitySearch
from harness.workflows.tune.pytorch import VARIABLE, TorchConf
from harness.workflows.tune.ranking import GIVE_BACK, Trial, frontier
from harness.workflows.tune.search import Search
from harness.workflows.tune.tuning import Tuning

Paragraph = tuple[str, str]
"""Some sentences, and then a line to copy, if there is one."""

_SMALLEST_STEP = 0.005
"""The table leaves out a setting that makes more calls to save a smaller share than this."""


def document(tuning: Tuning) -> dict[str, Any]:
    best, default, torch = tuning.recommended, tuning.default, tuning.torch
    return {
        "rows": [row.to_dict() for row in tuning.rows],
        "recommended": best and best.spec,
        "default": default and default.spec,
        "saving": _saving(best, default),
        "max_calls": tuning.max_calls,
        "frontier": [trial.spec for trial in frontier(tuning.trials)],
        "smallest_capacities": [
            {
                "trace": search.row.trace,
                "allocator": search.row.allocator,
                "capacity_bytes": search.smallest,
                "device_calls": _calls_at_smallest(search),
                "fails_at_bytes": search.fails_above,
            }
            for search in tuning.capacities
        ],
        "pytorch": torch
        and {"allocator": torch.spec, "line": torch.line, "unconfirmed": list(torch.options)},
        "notes": notes(tuning),
    }


def markdown(tuning: Tuning) -> str:
    parts = [
        f"{markdown_text(sentences)}\n" + f"\n    {text.printable(line)}\n" * bool(line)
        for sentences, line in advice(tuning)
    ]
    parts += [f"{markdown_text(note)}\n" for note in notes(tuning)]
    parts += [f"### {title}\n\n{table.markdown()}" for title, table in tables(tuning).items()]
    return "\n".join(parts)


def tables(tuning: Tuning) -> dict[str, Table]:
    found = {"Memory against device calls": _trade_off(tuning)}
    if len(tuning.searches) > 1:
        found["Each policy, tuned on its own"] = _policies(tuning)
    found["Smallest capacity survived"] = _capacities(tuning)
    return {title: table for title, table in found.items() if table.rows}


def advice(tuning: Tuning) -> list[Paragraph]:
    """The recommendation comes first."""
    found = [_recommendation(tuning)]
    if torch := tuning.torch:
        found.append((_about_torch(torch, tuning), torch.line))
    return found


def _memory(trial: Trial) -> str:
    one = len(trial.rows) == 1
    return text.size(trial.peaks[0]) if one else f"{text.ratio(trial.overhead)} live"


def _saving(trial: Trial | None, default: Trial | None) -> float | None:
    if trial is None or default is None or trial.failure or default.failure:
        return None
    return 1 - trial.overhead / default.overhead


def _change(trial: Trial, default: Trial | None) -> str:
    saving = _saving(trial, default)
    if saving is None:
        return text.UNKNOWN
    return f"{'-' if saving > 0 else '+'}{_percent(saving)}" if saving else "0%"


def _percent(share: float) -> str:
    return f"{abs(share):.1%}" if abs(share) >= 0.001 else f"{100 * abs(share):.1g}%"


def _against(trial: Trial, other: Trial, name: str) -> str:
    """How a trial's memory compares with another's."""
    if not (saving := _saving(trial, other)):
        return f"the same as {name}"
    amount = _percent(saving)
    if len(trial.rows) == 1:
        amount = f"{text.size(abs(other.peaks[0] - trial.peaks[0]))} ({amount})"
    return f"{amount} {'less' if saving > 0 else 'more'} than {name}"


def _recommendation(tuning: Tuning) -> Paragraph:
    best, default = tuning.recommended, tuning.default
    if best is None:
        if served := frontier(tuning.trials):
            fewest = served[-1].calls
            return f"No setting keeps to the limit on calls; try --max-calls {fewest} or more.", ""
        return f"No setting {'serves' if tuning.finished else 'has served'} every trace.", ""
    mean = f" over {len(best.rows)} traces (geometric mean)" * (len(best.rows) > 1)
    figures = f"reserves {_memory(best)}{mean} with {text.plural(best.calls, 'device call')}"
    if default is None or default.spec == best.spec:
        return f"Keep the default, which {figures}:", best.spec
    name = f"the default {default.spec}"
    if default.failure:
        return f"Recommended: this {figures}, where {name} is {default.failure.outcome}:", best.spec
    against = f"{_against(best, default, name)}, which makes {text.plural(default.calls, 'call')}"
    return f"The recommended setting {figures}. That is {against}:", best.spec


def _about_torch(torch: TorchConf, tuning: Tuning) -> str:
    best = tuning.recommended
    trial = tuning.best_torch
    lead = "In PyTorch"
    if trial and (best is None or best.spec != torch.spec):
        default = next(s.default for s in tuning.searches if trial in s.trials)
        own = (
            f", {_against(trial, default, 'its default')}"
            if default and not default.failure
            else ""
        )
        lead = f"The best setting of torch-caching reserves {_memory(trial)}{own}. {lead}"
    if not torch.options:
        return f"{lead}, set no options:"
    doubt = f"no recording has confirmed the model of {' or '.join(torch.options)}"
    return f"{lead}, set this and measure again, since {doubt}:"


def notes(tuning: Tuning) -> list[str]:
    alone = len(tuning.searches) == 1
    return [
        *_caveats(tuning),
        *_about_limit(tuning),
        *_about_unsupported(tuning),
        *(note for search in tuning.searches for note in _about_search(search, alone)),
        *(note for search in tuning.capacities for note in _about_capacity(search)),
    ]


def _caveats(tuning: Tuning) -> Iterator[str]:
    best, cold = tuning.recommended, tuning.cold_default
    if not tuning.finished:
        yield "The search was interrupted, so a better setting may be untried."
    if best and cold and tuning.started_cold(best):
        yield (
            f"{cold.spec} took over the recorded heap, and the recommendation could not. "
            f"It reserves {_against(best, cold, f'{cold.spec} with --cold')}."
        )
    if tuning.best_torch and not tuning.torch:
        yield (
            f"No one {VARIABLE} is best: the snapshots were recorded with different options, "
            "and each keeps its own. Tune them one by one, or give those options in the spec."
        )


def _about_limit(tuning: Tuning) -> Iterator[str]:
    if tuning.max_calls is None or tuning.limit_given:
        return
    whose = "the default's"
    if len(tuning.searches) > 1 and not tuning.in_use:
        whose = "the fewest of any default"
    elif tuning.cold_default:
        whose += " from a cold start"
    yield (
        f"The limit was {text.plural(tuning.max_calls, 'device call')}: {whose}, plus "
        f"{1 / GIVE_BACK:.0%} of those that it avoids. --max-calls sets another."
    )


def _about_unsupported(tuning: Tuning) -> Iterator[str]:
    failures = (search.best.failure for search in tuning.searches)
    if rows := [row for row in failures if row and row.outcome == "unsupported"]:
        others = f" (also {', '.join(row.allocator for row in rows[1:])})" * (len(rows) > 1)
        yield f"{_failed(rows[0])}{others}"


def _failed(row: Result) -> str:
    return f"{row.allocator} on {row.trace} ({row.outcome}): {row.message}"


def _about_search(search: Search, alone: bool) -> Iterator[str]:
    space, tried = search.space, len(search.trials)
    faults = [r for trial in search.trials for r in trial.rows if r.outcome in ("invalid", "error")]
    if faults:
        yield _failed(faults[0]) + f" (and {len(faults) - 1:,} more)" * (len(faults) > 1)
    elif (row := search.best.failure) and row.outcome == "oom":
        yield _failed(row)
    if alone and not search.hopeless and not faults:
        if space.size == 1:
            yield f"{space.typed} has no free parameter that declares Param(tune=...)."
        elif tried < space.size:
            yield f"{tried:,} of {space.size:,} settings were tried; --max-trials allows more."


def _about_capacity(search: CapacitySearch) -> Iterator[str]:
    subject = f"{search.row.allocator} on {search.row.trace}"
    if larger := search.fails_above:
        yield f"More room is not always safe: {subject} fails at a capacity of {larger[-1]} bytes."
    for capacity, row in sorted(search.tried.items()):
        if row.outcome in ("invalid", "error"):
            yield f"{subject} with --capacity {capacity} ({row.outcome}): {row.message}"
            break


def _setting(spec: str) -> str:
    """With spaces, so that a long one wraps between its parts."""
    name, settings = registry.split_spec(spec)
    return f"{name}: {', '.join(split_settings(settings))}" if settings else name


def _trade_off(tuning: Tuning) -> Table:
    best, default, one = tuning.recommended, tuning.default, len(tuning.traces) == 1
    steps: list[Trial] = []
    for trial in reversed(frontier(tuning.trials)):
        if not steps or trial.overhead < steps[-1].overhead * (1 - _SMALLEST_STEP):
            steps.append(trial)
    shown = {trial.spec: trial for trial in (*steps, best, default) if trial and not trial.failure}
    rows = []
    for trial in sorted(shown.values(), key=lambda trial: (trial.memory, trial.calls)):
        notes = {
            "recommended": best is not None and trial.spec == best.spec,
            "default": default is not None and trial.spec == default.spec,
            "over limit": trial.calls > (tuning.max_calls or 0),
            "gains only by starting cold": trial.unproven and (_saving(trial, default) or 0) > 0,
            "foresight": bool(trial.rows[0].foresight),
        }
        figures = [text.ratio(trial.overhead), _change(trial, default), text.count(trial.calls)]
        remark = ", ".join(note for note, holds in notes.items() if holds)
        rows.append([_setting(trial.spec), *[_memory(trial)] * one, *figures, remark])
    return Table(["setting", *["reserved"] * one, "of live", "change", "calls", "notes"], rows)


def _policies(tuning: Tuning) -> Table:
    def figures(trial: Trial | None) -> list[str]:
        if trial is None or trial.failure:
            return [trial.failure.outcome if trial and trial.failure else "", text.UNKNOWN]
        return [_memory(trial), text.count(trial.calls)]

    searches = sorted(tuning.searches, key=lambda s: (bool(s.best.failure), s.best.memory))
    rows = [
        [
            s.space.typed,
            *figures(s.default),
            *figures(s.best),
            _change(s.best, s.default),
            f"{len(s.trials):,} of {s.space.size:,}",
        ]
        for s in searches
    ]
    return Table(["policy", "default", "calls", "tuned", "calls", "change", "settings tried"], rows)


def _calls_at_smallest(search: CapacitySearch) -> int | None:
    return None if search.smallest is None else search.tried[search.smallest].device_calls


def _capacities(tuning: Tuning) -> Table:
    names = {s.best.spec: f"best {s.space.typed}" for s in tuning.searches}
    for trial, name in ((tuning.recommended, "recommended"), (tuning.default, "default")):
        if trial:
            names[trial.spec] = name
    several = len(tuning.traces) > 1
    rows = [
        [
            *[search.row.trace] * several,
            names[search.row.allocator],
            text.size(search.row.peak_reserved_bytes),
            text.size(search.smallest),
            text.count(search.smallest),
            text.count(_calls_at_smallest(search)),
        ]
        for search in tuning.capacities
    ]
    header = ["setting", "reserved", "survives in", "bytes", "calls there"]
    return Table([*["trace"] * several, *header], rows)
