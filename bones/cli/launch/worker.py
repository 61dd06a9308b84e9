"""A second process that runs the jobs, so that a crash or a hang costs one job and not the sweep.

The worker is reused between jobs and restarted only after it dies, so the libraries are imported once.
This module imports none of them, because the launching process does not need them.
"""

# loky 3.6, which joblib ships, was measured against this module. It adds 0.5 CPU seconds and two processes to
# every command. It closes standard input, which `breakpoint()` in a user's explainer needs, and it fails to
# start beside a user's `random.py`. It also misses a worker's death while a forked child is alive.

import ctypes
import faulthandler
import json
import os
import pickle
import secrets
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener, Pipe
from pathlib import Path
from queue import SimpleQueue
from types import FrameType
from typing import Any, NoReturn, TypeVar

from bones.support.collector import collect_garbage_rarely
from bones.support.errors import BonesError, Terminated, exit_as_error

Result = TypeVar("Result")

_KEY = "BONES_WORKER_KEY"
_START = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import serve; serve()"
_PR_SET_PDEATHSIG = 1
_STOP, _SECONDS_TO_STOP = b"stop", 30

_to_parent: "Connection[Any, Any] | None" = None


class WorkerLostError(Exception):
    """The worker died during a call.

    `status` is its exit status, or None if it timed out. `notes` holds what it had passed to `notify_parent`.
    """

    def __init__(self, status: int | None, notes: dict[str, Any]) -> None:
        super().__init__(status, notes)
        self.status, self.notes = status, notes


class Worker:
    """Calls functions in the worker process, which it starts on first use."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection[Any, Any]
        self._environment: dict[str, str] = {}

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def call(self, function: Callable[..., Result], *arguments: Any, seconds: float | None = None) -> Result:
        """Calls `function` in the worker, with this process's directory and environment.

        Raises `WorkerLostError` if the worker dies, or takes longer than `seconds`.
        """
        process = self._process if self._process and self.is_running else self._start()
        notes: dict[str, Any] = {}
        deadline = None if seconds is None else time.monotonic() + seconds
        # Only changed variables are sent, so the worker keeps its own, such as one that hides a faulty GPU.
        changes = dict(os.environ.items() - self._environment.items())
        self._environment = dict(os.environ)
        try:
            self._connection.send((function, arguments, Path.cwd(), changes))
            while deadline is None or time.monotonic() < deadline:
                # A process that the job has forked would keep the connection open after the worker's death.
                if not self._connection.poll(0.2):
                    if process.poll() is not None:
                        raise EOFError
                    continue
                kind, content = self._connection.recv()
                if kind != "note":
                    break
                notes |= content
            else:
                process.kill()
                process.wait()
                raise WorkerLostError(None, notes)
        except (EOFError, ConnectionError):
            raise WorkerLostError(process.wait(), notes) from None
        except WorkerLostError:
            raise
        except BaseException:
            process.terminate()  # The worker closes its run as KILLED.
            self._wait()
            raise
        if kind == "raised":
            raise content
        return content  # type: ignore[no-any-return]

    def stop(self) -> None:
        """Shuts down an idle worker."""
        if self.is_running:
            with suppress(OSError):
                self._connection.send_bytes(_STOP)
            self._wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-c", _START, json.dumps(sys.path)]
        self._environment = dict(os.environ)
        if os.name == "posix":
            self._connection, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen([*command, str(theirs.fileno())], pass_fds=[theirs.fileno()])
        else:  # A child cannot inherit the pipe on Windows, so the worker connects back.
            key = secrets.token_hex(16)
            with Listener(authkey=key.encode()) as listener:
                self._process = subprocess.Popen(
                    [*command, str(listener.address)], env=os.environ | {_KEY: key}
                )
                self._connection = listener.accept()
        return self._process

    def _wait(self) -> None:
        assert self._process is not None
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_STOP)
        finally:
            self._process.kill()
            self._process.wait()


WORKER = Worker()


def isolated(function: Callable[..., int], *arguments: Any) -> int:
    """Runs a command in the worker, so that a user's code cannot end it silently with a status of 0."""
    try:
        return WORKER.call(_with_exit_as_error, function, *arguments)
    except WorkerLostError as lost:
        raise BonesError(
            f"The command's process ended early, with status {lost.status}. Its code crashed, ran out of "
            "memory, or called os._exit."
        ) from None
    finally:
        WORKER.stop()


def _with_exit_as_error(function: Callable[..., int], *arguments: Any) -> int:
    faulthandler.enable()
    with exit_as_error():
        return function(*arguments)


def notify_parent(**notes: Any) -> None:
    """Sends `notes` to the launching process, which needs them if the worker dies. Does nothing elsewhere."""
    if _to_parent is not None:
        _to_parent.send(("note", notes))


def serve() -> None:
    """Runs the worker's loop, which executes calls until it is stopped or its parent dies."""
    global _to_parent
    collect_garbage_rarely()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop_once)
    _to_parent = connection = _connect(sys.argv[2])
    calls: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while (call := connection.recv_bytes()) != _STOP:
                calls.put(call)
            calls.put(None)
        except (EOFError, OSError):
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while (call := calls.get()) is not None:
        try:
            function, arguments, directory, environment = pickle.loads(call)
            os.chdir(directory)
            os.environ.update(environment)
            answer = "returned", function(*arguments)
        except (SystemExit, KeyboardInterrupt):
            raise Terminated(signal.SIGTERM) from None
        except BaseException as error:
            # Pickling drops the traceback and the cause, so they are attached as text.
            error.add_note("".join(traceback.format_exception(error)).rstrip())
            answer = "raised", error
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        connection.send(answer)


def _connect(address: str) -> "Connection[Any, Any]":
    if os.name != "posix":
        return Client(address, authkey=os.environ.pop(_KEY).encode())
    if sys.platform == "linux":  # This kills even a worker that holds the GIL in compiled code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(int(address), False)
    return Connection(int(address))


def _stop_once(number: int, frame: FrameType | None) -> NoReturn:
    """Handles only the first signal, since Ctrl-C arrives both from the terminal and from the parent."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: None)
    raise Terminated(number)
