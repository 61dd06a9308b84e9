"""One display for jobs that run side by side: their status lines, how many are done, and the time left."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bones.cli.launch.outcomes import outcome_files
from bones.support.console import progress, say

_SECONDS_BETWEEN_LOOKS = 0.5


def status_file(folder: Path, sweep: str) -> Path:
    """Where the jobs of the sweep in that folder append their status lines."""
    return folder / f"status-{sweep}.jsonl"


@contextmanager
def monitored(folder: Path, sweep: str, jobs: int) -> Iterator[None]:
    """A thread keeps the display while the block waits for the sweep's `jobs`."""
    ended, lines = threading.Event(), status_file(folder, sweep)
    earlier = len(outcome_files(folder, sweep))
    lines.write_bytes(b"")

    def watch() -> None:
        with lines.open("rb") as file, progress("Jobs", announced=True, steps=jobs) as update:
            update(0)
            is_last, unread = False, b""
            while not is_last:
                is_last = ended.wait(_SECONDS_BETWEEN_LOOKS)
                *whole, unread = (unread + file.read()).split(b"\n")
                for line in whole:
                    with suppress(ValueError):
                        say(*json.loads(line))
                update(min(1, (len(outcome_files(folder, sweep)) - earlier) / jobs))

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
