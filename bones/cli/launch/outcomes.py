"""What became of each job, passed from the workers to the launching process through Hydra's output folder."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from bones.support.errors import BonesError


class LeftOutError(BonesError):
    """The data of a suite's problem cannot be had. A sweep goes on without it, and counts no failure."""


@dataclass(frozen=True)
class JobOutcome:
    """A job's place in its sweep, and the problem that it ran on, or its error, or why it was `left_out`.

    `suite` is the version of the suite, if any, and `series` is the method's label less its budget.
    """

    number: int
    overrides: str
    experiment: str | None = None
    problem_id: str | None = None
    error: str | None = None
    suite: int | None = None
    series: str | None = None
    left_out: str | None = None

    def save(self, folder: Path, sweep: str) -> None:
        (folder / f"outcome-{sweep}.json").write_text(json.dumps(asdict(self)), encoding="utf-8")


def outcome_files(folder: Path, sweep: str) -> list[Path]:
    """One for each of a sweep's jobs under `folder` that has ended."""
    return list(folder.rglob(f"outcome-{sweep}.json"))


def load_outcomes(folder: Path, sweep: str) -> list[JobOutcome]:
    """Those that a sweep's jobs left under `folder`, in the jobs' order."""
    texts = (file.read_text(encoding="utf-8") for file in outcome_files(folder, sweep))
    outcomes = [JobOutcome(**json.loads(text)) for text in texts if text]
    return sorted(outcomes, key=lambda outcome: outcome.number)
