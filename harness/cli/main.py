"""The `allocbench` command. Exceptions become exit codes here."""

import io
import logging
import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

from allocators.errors import InputError
from harness.cli.output import say
from harness.workflows.status import Status

_COMMANDS = {
    "compare": "Compare policies on traces.",
    "replay": "Replay one trace through one policy.",
    "tune": "Search policies' settings, and recommend one.",
    "check": "Fail if memory or device calls grew since the baseline.",
    "nightly": "Measure new commits, and fail on a new regression.",
    "history": "Show the regressions and improvements over time.",
    "init": "Set up the gate and the nightly run in your repository.",
    "record": "Record a pyopencl or PyTorch program.",
    "explain": "Say what a policy's peak is made of.",
    "diff": "Contrast two policies, or two recordings.",
    "shrink": "Cut a trace down to what shows a problem.",
    "bisect": "Find the commit at which a policy got worse.",
    "cases": "Replay known memory bugs.",
    "graph": "Show a model's memory at each operator.",
    "info": "Describe a trace.",
    "convert": "Write a trace in another format.",
    "list": "List the policies, bundled traces and devices.",
}
"""Each is the function `command` in the module of its name."""


def _app(arguments: list[str]) -> typer.Typer:
    """Only the command that is asked for is imported. The others just lend their summaries."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    asked = next((word for word in arguments if not word.startswith("-")), None)
    for name, summary in _COMMANDS.items():
        # All that follows record's script is the script's own.
        settings = {"allow_interspersed_args": name != "record"}
        register = app.command(name, short_help=summary, context_settings=settings)
        register(import_module(f"harness.cli.{name}").command if name == asked else lambda: None)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"allocbench {version('allocbench')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """Benchmark the memory allocators of ML runtimes. Start with: allocbench compare"""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    log, handler = logging.getLogger("allocbench"), _Warnings(logging.WARNING)
    log.addHandler(handler)
    try:
        _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="allocbench")
    except InputError as error:
        say(str(error))
        sys.exit(Status.BAD_INPUT)
    except Exception:
        # Python would exit with 1, which a gate would take for a regression.
        traceback.print_exc()
        say("allocbench itself failed; please report this with the lines above")
        sys.exit(Status.CRASHED)
    finally:
        log.removeHandler(handler)
