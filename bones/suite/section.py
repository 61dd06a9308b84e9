"""The suite's part of `bones report`."""

import pandas as pd

from bones.report.output.contents import Section
from bones.report.statistics.comparable import ReadArrays
from bones.suite.definition import load_suite, suite_versions
from bones.suite.entries import stored_entries
from bones.suite.leaderboard import problems_table, ranking_table
from bones.suite.ranking import rankings


def suite_sections(runs: pd.DataFrame, read: ReadArrays) -> list[Section]:
    """Returns a section for each version of the suite that some of the `runs` belong to."""
    sections = []
    for version in (version for version in suite_versions() if (runs["suite"] == str(version)).any()):
        suite = load_suite(version)
        if not (found := rankings(suite, stored_entries(suite, runs, read))):
            continue
        own = [row for ranking in found for row in ranking.rows if row.entry.origin != "shipped"]
        tables = [*map(ranking_table, found), *(problems_table(suite, row) for row in own)]
        numbers = {"leaderboard": pd.concat(ranking.numbers() for ranking in found)}
        sections.append(Section(f"Suite {version}", f"suite-{version}", tables, numbers))
    return sections
