"""What one version of the suite consists of. Its files are in the folder of that version, beside this one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.budget import Budget
from bones.support.errors import BonesError, not_known, suggest
from bones.support.tensor_files import digest, read_tensors

MANIFEST = "suite.json"


@dataclass(frozen=True)
class FrozenProblem:
    """`settings` are the configuration that it was made from, and `settled` what the open ones came to.

    `tensors` has the `reference` [n, d] and each instance's `target`, `empty` and `full` [n]. A table also
    has the `order` of its rows, and its model's tensors under names that start with `model.`.
    """

    name: str
    settings: Mapping[str, Any]
    settled: Mapping[str, Any]
    components: int
    tensors: Mapping[str, Tensor]

    @cached_property
    def id(self) -> str:
        """Of the shipped numbers alone, so that nothing which a processor works out can change it."""
        return digest(["suite", self.name, dict(self.tensors)])

    @property
    def reference(self) -> NDArray[np.float64]:
        """The exact values [n, d]."""
        return self.tensors["reference"].numpy()

    def coalitions(self, budget: str) -> int:
        """The whole coalitions that the budget pays for here."""
        return Budget.of(budget).coalitions(self.reference.shape[1], self.components)

    def is_scored_at(self, budget: str) -> bool:
        """A budget that pays for every coalition leaves nothing to estimate."""
        return bool(self.coalitions(budget) < 2 ** self.reference.shape[1])

    def refuse_changes(self, given: Mapping[str, Any]) -> None:
        """`given` are a job's settings by dotted key. One that differs would make it another problem."""
        for key, frozen in self.settings.items():
            if given.get(key) not in (frozen, self.settled.get(key, frozen)):
                raise BonesError(
                    f"The suite's problems are frozen: on {self.name}, {key} is "
                    f"{self.settled.get(key, frozen)}, not {given.get(key)}. Leave that setting out, or "
                    "leave out +experiment=suite to run a problem of your own."
                )


@dataclass(frozen=True)
class Suite:
    """Every method runs each problem at each budget and seed. Its errors are divided by the `anchor`'s."""

    version: int
    budgets: tuple[str, ...]
    seeds: tuple[int, ...]
    anchor: str
    problems: Mapping[str, FrozenProblem]

    def problem(self, name: str) -> FrozenProblem:
        """The problem on the dataset of that name."""
        if name not in self.problems:
            raise BonesError(f"dataset={name} is not in suite {self.version}. {suggest(name, self.problems)}")
        return self.problems[name]


def suite_folder(version: int) -> Path:
    """Where the package keeps that version's files."""
    return Path(__file__).parent / f"v{version}"


def suite_versions() -> list[int]:
    """Those that this release ships."""
    return sorted(int(path.parent.name[1:]) for path in Path(__file__).parent.glob(f"v*/{MANIFEST}"))


@cache
def load_suite(version: int) -> Suite:
    """Reads the shipped files, and needs none of the datasets."""
    if version not in suite_versions():
        raise not_known("suite", version, list(map(str, suite_versions())))
    folder, problems = suite_folder(version), {}
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    for name, about in manifest["problems"].items():
        if (tensors := read_tensors(path := folder / "problems" / f"{name}.safetensors")) is None:
            raise BonesError(f"{path} is missing or damaged. Install BONES again.")
        problems[name] = FrozenProblem(name, **about, tensors=tensors)
    return Suite(version, tuple(manifest["budgets"]), tuple(manifest["seeds"]), manifest["anchor"], problems)
