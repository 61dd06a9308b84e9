"""The definition of each version of the suite, which is read from the folder `v<version>`."""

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
    """A problem whose model, instances and exact values ship with the package.

    `settings` is the configuration that it was made from, and `settled` resolves the automatic settings.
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
        """A digest of the shipped numbers alone, so that it is equal on every machine."""
        return digest(["suite", self.name, dict(self.tensors)])

    @property
    def reference(self) -> NDArray[np.float64]:
        """The exact values [n, d]."""
        return self.tensors["reference"].numpy()

    def coalitions(self, budget: str) -> int:
        """Returns the number of whole coalitions that the budget allows on this problem."""
        return Budget.of(budget).coalitions(self.reference.shape[1], self.components)

    def is_scored_at(self, budget: str) -> bool:
        """Returns whether the budget leaves something to estimate: it must not cover every coalition."""
        return bool(self.coalitions(budget) < 2 ** self.reference.shape[1])

    def refuse_changes(self, given: Mapping[str, Any]) -> None:
        """Raises an error if a job's settings, `given` by dotted key, would change the problem."""
        for key, frozen in self.settings.items():
            settled = self.settled.get(key, frozen)
            asked = given.get(key, given.get(f"{key}._target_"))  # A user's rule or output is a section.
            if asked not in (frozen, settled):
                raise BonesError(
                    f"The suite's problems are frozen: on {self.name}, {key} is {settled}, not {asked}. "
                    "Leave that setting out, or leave out +experiment=suite to run a problem of your own."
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
        """Returns the problem on the dataset of that name."""
        if name not in self.problems:
            raise BonesError(f"dataset={name} is not in suite {self.version}. {suggest(name, self.problems)}")
        return self.problems[name]


def suite_folder(version: int) -> Path:
    """Returns the folder of that version's files."""
    return Path(__file__).parent / f"v{version}"


def suite_versions() -> list[int]:
    """Returns the versions of the suite that this release ships."""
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
