"""A second process that runs the jobs, so that a crash or a hang costs one job and not the sweep.

It lasts from job to job, and is started again only after it has died. So the libraries are imported once.
This module is light to import, since the process that waits has no use for them.
"""

import ctypes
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
from bones.support.errors import Terminated

Result = TypeVar("Result")

_KEY = "BONES_WORKER_KEY"
_START = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import serve; serve()"
_SIGNAL_AT_PARENTS_DEATH = 1
_STOP, _SECONDS_TO_STOP = b"stop", 30

_to_parent: "Connection[Any, Any] | None" = None


class WorkerLostError(Exception):
    """The worker died in a call with that exit `status`, or None if it was killed for taking too long.

    `notes` are what it had told of its work until then.
    """

    def __init__(self, status: int | None, notes: dict[str, Any]) -> None:
        super().__init__(status, notes)
        self.status, self.notes = status, notes


class Worker:
    """Calls functions in the other process, which it starts when it is first needed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection[Any, Any]
        self._environment: dict[str, str] = {}

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def call(self, function: Callable[..., Result], *arguments: Any, seconds: float | None = None) -> Result:
        """What the function returns or raises there, in this process's directory and environment."""
        process = self._process if self._process and self.is_running else self._start()
        notes: dict[str, Any] = {}
        deadline = None if seconds is None else time.monotonic() + seconds
        try:
            # Changes alone, so that what the worker has set itself, such as a hidden GPU, lasts.
            changes, self._environment = (
                dict(os.environ.items() - self._environment.items()),
                dict(os.environ),
            )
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
            process.terminate()  # It closes its run as KILLED.
            self._wait()
            raise
        if kind == "raised":
            raise content
        return content  # type: ignore[no-any-return]

    def stop(self) -> None:
        """Lets an idle worker end."""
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
        else:  # Windows passes no open pipe on, so the worker calls back.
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
            self._process.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()


def tell_parent(**notes: Any) -> None:
    """Leaves word of what the worker is doing, in case it dies. Outside a worker this does nothing."""
    if _to_parent is not None:
        _to_parent.send(("note", notes))


def serve() -> None:
    """The worker's side: answers calls until it is told to stop, and ends at once if its parent does."""
    global _to_parent
    collect_garbage_rarely()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop_once)
    _to_parent = connection = _connected(sys.argv[2])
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
            answer = "raised", _portable(error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        connection.send(answer)


def _connected(address: str) -> "Connection[Any, Any]":
    if os.name != "posix":
        return Client(address, authkey=os.environ.pop(_KEY).encode())
    if sys.platform == "linux":  # This ends even a worker that is stuck in C, where no other thread can run.
        ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL)
    os.set_inheritable(int(address), False)
    return Connection(int(address))


def _portable(error: BaseException) -> BaseException:
    """Pickling drops a traceback and a cause, so they go along as text."""
    error.add_note("".join(traceback.format_exception(error)).rstrip())
    return error


def _stop_once(number: int, frame: FrameType | None) -> NoReturn:
    """Ctrl-C reaches the worker both from the terminal and through its parent."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: None)
    raise Terminated(number)


def end_with_parent(parent: int) -> None:
    """Ends this process once the one that started it is gone, which joblib's workers do not notice."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # Windows goes on naming a parent that is dead.
    if (
        os.name == "posix"
        and os.getpid() != parent
        and "parent" not in (t.name for t in threading.enumerate())
    ):
        threading.Thread(target=watch, name="parent", daemon=True).start()
