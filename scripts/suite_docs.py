"""Writes the suite's leaderboards and figures into the docs and the README, from the shipped baselines.

python scripts/suite_docs.py
"""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bones.report.plots.canvas import report_style
from bones.report.tables.text_tables import TextTable
from bones.suite.costs import break_even_table
from bones.suite.entries import shipped_entries
from bones.suite.figures import error_against_budget, error_against_total_rows
from bones.suite.leaderboard import ranking_table, unranked_table
from bones.suite.ranking import official_ranking
from bones.suite.tracks import all_tracks

ROOT = Path(__file__).parent.parent
TRACKS = {track.name: track for track in all_tracks() if track.version == all_tracks()[-1].version}
SHOWN_PARTS = {
    "games": ["few_calls"],
    "tables": ["brief"],
    "neural": ["tables", "text", "images"],
    "interactions": ["games", "tables", "brief"],
    "prompts": [],
    "conditional": ["numbers"],
}
README_ROWS = 4
LIVE = ("reviews", "imagenette")


def markdown(table: TextTable, left_out: Collection[str] = ()) -> str:
    """Formats a table, with methods as code and without the parentheses around the baselines' times."""
    columns = {at: heading for at, heading in enumerate(table.headings) if heading not in left_out}
    lines = [list(columns.values()), ["---" if table.is_text_column(at) else "---:" for at in columns]]
    for row in table.rows:
        texts = {
            heading: f"{row[at].text} {row[at].interval}".strip("() ") for at, heading in columns.items()
        }
        lines.append([f"`{text}`" if heading == "method" else text for heading, text in texts.items()])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def leaders(table: TextTable) -> str:
    """Formats the first rows' ranks and scores."""
    brief = [each for each in table.headings if each.startswith(("rank", "method", "suite score", "at "))]
    return markdown(replace(table, rows=table.rows[:README_ROWS]), set(table.headings) - set(brief))


def generated() -> dict[Path, dict[str, str]]:
    """Returns the generated tables of each page, by the name of their marker."""
    readme, page = {}, {}
    for name, track in TRACKS.items():
        table, entries = ranking_table(official_ranking(track)), shipped_entries(track)
        page[name] = markdown(table, ["budget used"])
        if track.is_default:
            readme[name] = leaders(table)
        for part in SHOWN_PARTS[name]:
            page[f"{name} {part}"] = markdown(ranking_table(official_ranking(track, part)), ["budget used"])
        if (unranked := unranked_table(track, entries)).rows:
            page[f"{name} unranked"] = markdown(unranked)
        if name == "neural":
            page[f"{name} break-even"] = markdown(break_even_table(track, entries, entries))
    return {ROOT / "README.md": readme, ROOT / "docs" / "suite.md": page}


def filled(page: str, tables: dict[str, str]) -> str:
    """Returns the page with each table between `<!-- its name -->` and `<!-- end -->`."""
    for name, table in tables.items():
        (old,) = re.findall(f"<!-- {name} -->.*?<!-- end -->", page, re.DOTALL)
        page = page.replace(old, f"<!-- {name} -->\n\n{table}\n\n<!-- end -->")
    return page


def draw_figures() -> None:
    neural = TRACKS["neural"]
    with report_style():
        plots = [
            error_against_budget(official_ranking(TRACKS["games"]), "suite_games"),
            replace(error_against_total_rows(neural, shipped_entries(neural)), name="suite_neural"),
            replace(error_against_total_rows(neural, shipped_entries(neural), LIVE), name="one_pass"),
        ]
        for plot in plots:
            (ROOT / "docs" / f"{plot.name}.png").write_bytes(plot.to_bytes("png"))


if __name__ == "__main__":
    for path, tables in generated().items():
        path.write_text(filled(path.read_text(encoding="utf-8"), tables), encoding="utf-8")
    draw_figures()
