"""The run that sums up a sweep."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from bones.console import progress
from bones.report.contents import sections_of
from bones.report.files import MANIFEST, write_report
from bones.report.formats import markdown, markdown_text
from bones.tracking.artifacts import array_reader
from bones.tracking.store import Store

_LONGEST_DESCRIPTION = 5000


def log_summary(store: Store, sweep: str, started: int, runs: pd.DataFrame) -> None:
    """A report on `runs` as its files, and the leaderboards that fit as its description.

    It is dated from when the sweep `started`, in milliseconds, so the newest run is always a job's.
    """
    with array_reader(store.client, runs) as read, TemporaryDirectory() as folder:
        sections = sections_of(runs, read)
        description = "The tables and plots are in Artifacts, as index.html.\n"
        for section in sections:
            text = markdown(section.tables[0]) if section.tables else ""
            part = f"\n## {markdown_text(section.title)}\n\n{text}"
            if text and len(description + part) < _LONGEST_DESCRIPTION:
                description += part
        with progress("Summary") as update:
            write_report(sections, Path(folder), pdf=False, update=update)
        (Path(folder) / MANIFEST).unlink()
        tags = {"sweep": sweep, "summary": "true", "mlflow.note.content": description}
        with store.start_run(f"summary of sweep {sweep}", tags, started) as run:
            store.client.log_artifacts(run.id, folder)
