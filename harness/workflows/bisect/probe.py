"""A script that replays one trace at one commit, and writes the answer to a file.

It imports nothing of ours at the top: in allocbench's own repository those packages must come
from the commit, where only the public `harness.load` and `harness.replay` can be counted on.
"""

import json
import pickle
import sys
from pathlib import Path
from typing import Any


def _replay(request: dict[str, Any]) -> Any:
    checkout, repo = Path(request["checkout"]), Path(request["repo"])
    sys.path[:] = [str(checkout)] * request["own"] + request["path"]
    if request["own"]:
        import allocators
        import harness

        for package in (allocators, harness):
            if not Path(str(package.__file__)).is_relative_to(checkout):
                raise ImportError(f"this commit lacks the package {package.__name__}")
        trace = harness.load(request["trace"])
    else:
        # Before the checkout is on the path, in case it has packages named like ours.
        import harness
        from harness.execution.checkout import prefer, require_policy

        trace = pickle.loads(Path(request["trace"]).read_bytes())
        prefer(checkout, repo)
        require_policy(request["spec"], checkout)
    result = harness.replay(trace, request["spec"], capacity=request["capacity"])
    _refuse_working_tree(repo, checkout, request["own"])
    return result


def _refuse_working_tree(repo: Path, checkout: Path, own: bool) -> None:
    """An editable install would quietly supply today's copy of a module that the commit lacks."""
    prefixes = (Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix))
    allowed = [checkout, *(prefix for prefix in prefixes if not repo.is_relative_to(prefix))]
    ours = ("__main__",) if own else ("__main__", "allocators", "harness")
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] in ours:
            continue
        path = Path(file).resolve()
        installed = "site-packages" in path.parts or any(map(path.is_relative_to, allowed))
        if path.is_relative_to(repo) and not installed:
            raise ImportError(f"this commit lacks {path.relative_to(repo)}")


def main(path: Path) -> None:
    request = json.loads(path.read_text())
    try:
        result = _replay(request)
        outcome, message = result.outcome, result.message
        value = int(getattr(result, request["metric"])) if outcome == "ok" else None
    except Exception as error:
        kind = "" if type(error).__name__ == "InputError" else f"{type(error).__name__}: "
        outcome, value, message = "error", None, kind + " ".join(str(error).split())
    message = message.replace(f"{request['checkout']}/", "")
    answer = {"outcome": outcome, "value": value, "message": message}
    Path(request["answer"]).write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
