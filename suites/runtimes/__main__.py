"""Compares torch-caching and ort-arena with the real allocators, on new random cases.

Exits 1 if a case differs or the self-check doubts one that does not, and 2 if a runtime could not
be fetched, built or run.
"""

# This folder has no __init__.py, which keeps asv from importing it.

import argparse
import logging
import random
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .building import CannotCheck
from .comparing import Case, Verdict, judge
from .onnxruntime import OnnxRuntime
from .pytorch import PyTorch

_RUNTIMES: dict[str, type[PyTorch | OnnxRuntime]] = {"pytorch": PyTorch, "onnxruntime": OnnxRuntime}
_NEW_SEEDS = 5


def main() -> int:
    logging.getLogger("allocbench").setLevel(logging.ERROR)  # a miss says if it was warned of
    parser = argparse.ArgumentParser(prog="python -m suites.runtimes", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help=f"default: {_NEW_SEEDS} new ones")
    parser.add_argument("--runtime", choices=_RUNTIMES, help="default: both")
    parser.add_argument(
        "--home", type=Path, default=Path("build/runtimes"), help="for libraries, drivers and cases"
    )
    given = parser.parse_args()
    seeds = given.seeds or random.sample(range(1_000_000), _NEW_SEEDS)
    names = [given.runtime] if given.runtime else list(_RUNTIMES)
    try:
        misses = sum(_check(name, seeds, given.home) for name in names)
    except (CannotCheck, OSError) as error:
        sys.stderr.write(f"cannot check: {error}\n")
        return 2
    return 1 if misses else 0


def _check(name: str, seeds: Sequence[int], home: Path) -> int:
    """Returns the number of misses and false alarms."""
    _say(f"{name}: fetching and building what {home} lacks")
    runtime = _RUNTIMES[name](home.absolute())
    counts: Counter[str] = Counter()
    for seed in seeds:
        folder = home / "cases" / f"{name}-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        here: Counter[str] = Counter()
        for case in runtime.cases(random.Random(seed), folder):
            verdict = judge(case)
            here.update(cases=1, oom=case.real.oom, wrong=bool(verdict.figures))
            if verdict.missed:
                here.update(missed=1)
                _say(_miss(seed, case, verdict))
            elif verdict.false_alarm:
                here.update(alarms=1)
                _say(f"FALSE ALARM of the self-check, seed {seed} ({case.kind}): {case.command}")
        _say(f"{runtime.title}, seed {seed}: {_score(here)}")
        counts += here
    _say(f"{runtime.title}, all seeds: {_score(counts)}")
    return counts["missed"] + counts["alarms"]


def _miss(seed: int, case: Case, verdict: Verdict) -> str:
    lines = [
        f"MISS, seed {seed} ({case.kind}): {case.command}",
        verdict.event,
        verdict.figures or "the outcome, the peak and the final size agree",
    ]
    if case.real.snapshot:
        lines.append(
            "the self-check warns of it" if verdict.flagged else "the self-check is silent"
        )
    return "\n  ".join(filter(None, lines))


def _score(counts: Counter[str]) -> str:
    cases = counts["cases"]
    return (
        f"{cases - counts['missed']} of {cases} agree at every event, "
        f"{cases - counts['wrong']} in outcome, peak and final size "
        f"({counts['oom']} really run out of memory); {counts['alarms']} false alarms"
    )


def _say(text: str) -> None:
    sys.stdout.write(f"{text}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(main())
