"""The summary run that holds one method's score on the suite."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bones.report.tables import formats
from bones.suite.leaderboard import problems_table, ranking_table, verdict
from bones.suite.ranking import Ranked, Ranking
from bones.tracking.sharing.exporting import publishable_entry
from bones.tracking.store.store import Store
from bones.tracking.ui.summary import describe_tables


def log_suite_summary(store: Store, sweep: str, started: int, ranking: Ranking, row: Ranked) -> None:
    """Logs a run whose artifacts are the tables, and the method's results in the format of a baseline."""
    suite, entry, (low, high) = ranking.suite, row.entry, row.score.interval
    tables = [ranking_table(ranking), problems_table(suite, row)]
    opening = f"{formats.markdown_text(verdict(ranking, row))} The full tables are in Artifacts."
    # The table's sentences would repeat the opening, and give the verdict on every other method.
    leaderboard = replace(tables[0], answers=())
    tags = {
        "sweep": sweep,
        "summary": "true",
        "suite": str(suite.version),
        "method": entry.name,
        "method_version": entry.method_version,
        "partial": "true" if ranking.missing else "false",
        "within_budget": "true" if ranking.within_budget else "false",
        "mlflow.note.content": describe_tables(opening, [("Leaderboard", leaderboard)]),
    }
    tags |= {"left_out": ranking.missing} if ranking.missing else {}
    files = {
        "leaderboard.md": "\n".join(map(formats.markdown, tables)),
        "leaderboard.csv": formats.csv(ranking.numbers()),
        "entry.json": publishable_entry(store, entry).to_json(),
    }
    name = f"suite {suite.version}{' (partial)' if ranking.missing else ''}: {entry.name}"
    with store.start_run(name, tags, started) as run, TemporaryDirectory() as folder:
        run.log_metrics({"suite_score": row.score.value, "suite_score_low": low, "suite_score_high": high})
        for file, text in files.items():
            (Path(folder) / file).write_text(text, encoding="utf-8")
        store.client.log_artifacts(run.id, folder)
