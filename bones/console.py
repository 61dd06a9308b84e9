"""Status lines and progress bars, on standard error. Text is never read as markup."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

Report = Callable[[int, int, dict[str, float]], None]
"""How training tells of its progress: the step, the number of steps and the curves' values at that step."""

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_SECONDS_BETWEEN_REDRAWS = 0.1
_SECONDS_BETWEEN_LOG_LINES = 30
_SECONDS_TO_JUDGE_PACE = 3
_LONG_SECONDS = 60
_WIDTH_OF_A_FILE = 160


def output_console() -> Console:
    """For results, which go to standard output."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_FILE
    return console


def quietly() -> AbstractContextManager[object]:
    """Inside, no status line is shown."""
    return _console.capture()


def say(text: str, style: str | None = None) -> None:
    """Prints a status line."""
    _console.print(text, style=style, soft_wrap=True)


def warn(text: str) -> None:
    """Prints a status line that starts with "Warning"."""
    say(f"Warning: {text}", style="yellow")


def duration(seconds: float) -> str:
    """A rough length of time, in the largest unit that suits it."""
    for unit, length in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}" if seconds < 1e6 * length else f"over a million {unit}"
    return f"{max(seconds, 1):.0f} s"


@contextmanager
def progress(description: str, announced: bool = False) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done.

    Long work says how long it will take as soon as its pace is known, unless that is `announced`
    already. Then a terminal gets a bar and a log file an occasional line. A fraction that falls starts
    another phase. Nothing is drawn between calls, so a caller that pauses its clock around them times none.
    """
    bar = Progress(
        TextColumn("  {task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}"),
        console=_console,
        auto_refresh=False,
        transient=True,
        disable=not _console.is_terminal,
    )
    task = bar.add_task(description, total=1, left="")
    interval = _SECONDS_BETWEEN_REDRAWS if _console.is_terminal else _SECONDS_BETWEEN_LOG_LINES
    started = shown = time.monotonic()
    first, reached, judged = 0.0, math.inf, announced

    def update(done: float) -> None:
        nonlocal started, shown, first, reached, judged
        now = time.monotonic()
        if done < reached:  # The pace is taken from a phase's first call on, which leaves out its set-up.
            started, first, judged = now, done, announced
        if (reached := done) <= first:
            return
        seconds = (now - started) / (done - first)
        if not judged and now - started >= _SECONDS_TO_JUDGE_PACE:
            judged = True
            if seconds >= _LONG_SECONDS:
                say(f"  {description} will take about {duration(seconds)}")
        if now - shown < interval:
            return
        shown = now
        left = f"about {duration(seconds * (1 - done))} left"
        if _console.is_terminal:
            bar.update(task, completed=done, left=left, refresh=True)
        else:
            say(f"  {description}: {done:.0%}, {left}")

    if not _console.is_terminal:
        yield update
        return
    with bar:
        yield update
