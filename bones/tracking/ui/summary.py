"""The run that sums up a sweep."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from bones.report.output.contents import Section, sections_of
from bones.report.output.files import MANIFEST, write_report
from bones.report.tables.formats import markdown, markdown_text
from bones.support.console import progress
from bones.tracking.store.artifacts import array_reader
from bones.tracking.store.store import Store

_LONGEST_DESCRIPTION = 5000
_MOST_NAMED, _LONGEST_NAME = 16, 200


def log_summary(store: Store, sweep: str, started: int, runs: pd.DataFrame) -> None:
    """A report on `runs` as its files, and the leaderboards that fit as its description.

    It is dated from when the sweep `started`, in milliseconds, so the newest run is always a job's.
    """
    with array_reader(store.client, runs) as read, TemporaryDirectory() as folder:
        sections = sections_of(runs, read)
        description = describe_sections(sections)
        with progress("Summary") as update:
            write_report(sections, Path(folder), pdf=False, update=update)
        (Path(folder) / MANIFEST).unlink()
        tags = {"sweep": sweep, "summary": "true", "mlflow.note.content": description}
        with store.start_run(f"summary of sweep {sweep}", tags, started) as run:
            store.client.log_artifacts(run.id, folder)


def describe_sections(sections: Sequence[Section]) -> str:
    """The leaderboards that fit into MLflow's description of a run, after the names of those that do not."""
    boards = [(markdown_text(each.title), markdown(each.tables[0])) for each in sections if each.tables]
    left_out: list[str] = []
    while True:
        text = "The tables and plots are in Artifacts, as index.html.\n"
        if left_out:
            names = "".join(f"\n- {title[:_LONGEST_NAME]}" for title in left_out[:_MOST_NAMED])
            names += f"\n- and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
            text += f"\nOnly that page has room for {len(left_out)} of the leaderboards:\n{names}\n"
        text += "".join(f"\n## {title}\n\n{table}" for title, table in boards)
        if len(text) < _LONGEST_DESCRIPTION:
            return text
        left_out.insert(0, boards.pop()[0])
