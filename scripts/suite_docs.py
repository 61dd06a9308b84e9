"""Writes the suite's leaderboard into the docs and the README, from the shipped baselines.

python scripts/suite_docs.py
"""

import re
from collections.abc import Sequence
from pathlib import Path

from bones.report.tables.text_tables import Cell
from bones.suite.definition import load_suite, suite_versions
from bones.suite.leaderboard import ranking_table
from bones.suite.ranking import baseline_ranking

ROOT = Path(__file__).parent.parent
README_ROWS = 6


def markdown(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Formats a table, with methods as code and without the parentheses around the baselines' times."""
    lines = [headings, ["---:", "---", *["---:"] * (len(headings) - 2)]]
    for rank, method, *numbers in rows:
        texts = (f"{cell.text} {cell.interval}".strip("() ") for cell in numbers)
        lines.append([rank.text, f"`{method.text}`", *texts])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def generated() -> dict[Path, dict[str, str]]:
    """Returns the generated tables of each page, by the name of their marker."""
    suite = load_suite(suite_versions()[-1])
    within, apart = (ranking_table(baseline_ranking(suite, within_budget)) for within_budget in (True, False))
    top = [row[:3] for at, row in enumerate(within.rows) if at < README_ROWS or row[1].text == suite.anchor]
    return {
        ROOT / "README.md": {"leaderboard": markdown(within.headings[:3], top)},
        ROOT / "docs" / "suite.md": {
            "within the budget": markdown(within.headings, within.rows),
            "outside the budget": markdown(apart.headings, apart.rows),
        },
    }


def filled(page: str, tables: dict[str, str]) -> str:
    """Returns the page with each table between `<!-- its name -->` and `<!-- end -->`."""
    for name, table in tables.items():
        (old,) = re.findall(f"<!-- {name} -->.*?<!-- end -->", page, re.DOTALL)
        page = page.replace(old, f"<!-- {name} -->\n\n{table}\n\n<!-- end -->")
    return page


if __name__ == "__main__":
    for path, tables in generated().items():
        path.write_text(filled(path.read_text(encoding="utf-8"), tables), encoding="utf-8")
