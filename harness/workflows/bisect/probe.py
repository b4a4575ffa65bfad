"""A script that replays one trace at one commit of allocbench itself, and writes the answer.

Our packages must come from that commit, where only `harness.load` and `harness.replay` can be
counted on. So nothing of ours is imported at the top.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def _replay(request: dict[str, Any]) -> Any:
    checkout = Path(request["checkout"])
    sys.path[:] = [str(checkout), *request["path"]]
    for name in ("allocators", "harness"):
        if not Path(str(importlib.import_module(name).__file__)).is_relative_to(checkout):
            raise ImportError(f"this commit lacks the package {name}")
    harness = sys.modules["harness"]
    return harness.replay(harness.load(request["trace"]), request["spec"], **request["options"])


def main(request_file: Path, answer_file: Path) -> None:
    request = json.loads(request_file.read_text())
    try:
        result = _replay(request)
        outcome, message = result.outcome, result.message
        value = int(getattr(result, request["metric"])) if outcome == "ok" else None
    except Exception as error:
        kind = "" if type(error).__name__ == "InputError" else f"{type(error).__name__}: "
        outcome, value, message = "error", None, kind + " ".join(str(error).split())
    answer_file.write_text(json.dumps({"outcome": outcome, "value": value, "message": message}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
