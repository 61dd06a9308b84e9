"""Dispatches to a command. The libraries are imported only afterwards, so that --help is fast."""

import faulthandler
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from bones.cli.commands import report, sharing
from bones.cli.commands.arguments import command_parser
from bones.cli.commands.help import help_text
from bones.support.collector import collect_garbage_rarely
from bones.support.errors import BonesError, Terminated, describe
from bones.tracking.store.location import DEFAULT_PORT


def command() -> NoReturn:
    """Runs the `bones` command. A user's code runs in a worker process, so the command survives its crash."""
    faulthandler.enable()
    collect_garbage_rarely()
    main(isolate=True)


def main(isolate: bool = False) -> NoReturn:
    """Runs the command in `sys.argv` from a program or a profiler, and exits. An error is shown as one line.

    Args:
        isolate: Whether jobs run in a worker process. By default they run in this one.
    """
    signal.signal(signal.SIGTERM, _exit_on_signal)
    traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    try:
        sys.exit(_dispatch(sys.argv[1:], traceback, isolate))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except (BonesError, OSError) as error:
        if traceback:
            raise
        sys.exit(f"Error: {describe(error)}")


def _exit_on_signal(number: int, frame: FrameType | None) -> NoReturn:
    """Unwinds the stack, so that an open run is closed as KILLED."""
    raise Terminated(number)


def _dispatch(arguments: Sequence[str], traceback: bool, isolate: bool = False) -> int:
    name = arguments[0] if arguments else ""
    commands = {"ui": _ui, "report": report.run, "export": sharing.run_export, "import": sharing.run_import}
    if name in commands:
        return commands[name](arguments[1:])
    if name == "rerun":
        from bones.cli.commands import rerun

        return rerun.run(arguments[1:], isolate)
    if {"-h", "--help"} & set(arguments):
        print(help_text())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(f"bones {version('bones')}")
        return 0
    if name == "check":
        from bones.cli.launch.worker import isolated

        return isolated(_check, arguments[1:]) if isolate else _check(arguments[1:])
    from bones.cli.launch.app import run

    return run(arguments, traceback, isolate)


def _check(arguments: Sequence[str]) -> int:
    from bones.cli.commands import check

    return check.run(arguments)


def _ui(arguments: Sequence[str]) -> int:
    parser = command_parser("ui", "Serves MLflow's UI on loopback, and prints a link to the runs.")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if not 0 < options.port < 65536:
        raise BonesError(f"--port must be from 1 to 65535, not {options.port}.")
    from bones.tracking.ui.server import serve

    serve(options.experiment, options.port)
    return 0
