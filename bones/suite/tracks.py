"""The suite's tracks. Each is a folder with a `track.yaml`, its frozen problems and its baselines.

Reading a definition does not import torch, since the command's first process lists a sweep's jobs from it.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import yaml
from pydantic import TypeAdapter

from bones.support.errors import BonesError, not_known, suggest

if TYPE_CHECKING:
    from bones.suite.frozen import FrozenProblem

FOLDER = Path(__file__).parent
SETTINGS = "settings.json"


class Trial(NamedTuple):
    """One of the runs that a score requires."""

    problem: str
    budget: str
    seed: int


@dataclass(frozen=True)
class ProblemDefinition:
    """How a track's problem is made from its dataset.

    Attributes:
        overrides: The settings that its jobs add to the command line.
        base: Another frozen problem, whose tensors it shares unless it has its own.
        instances: The number of instances to freeze. Without it, the problem is its `base`.
        training_rows: The most model rows that a method may spend before it explains.
        tolerance: The share of the game's largest output by which another machine's values may differ.
    """

    overrides: tuple[str, ...] = ()
    base: str | None = None
    instances: int | None = None
    training_rows: int = 0
    tolerance: float = 1e-5


@dataclass(frozen=True)
class Part:
    """Some of a track's problems, budgets and seeds. What it does not list is not restricted."""

    problems: tuple[str, ...] = ()
    budgets: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()

    def includes(self, trial: Trial) -> bool:
        lists = self.problems, self.budgets, self.seeds
        return all(not listed or value in listed for value, listed in zip(trial, lists, strict=True))


@dataclass(frozen=True, eq=False)
class Track:
    """A method runs each problem at each budget and seed, and its errors are divided by the `anchor`'s.

    `+experiment=suite` runs the tracks that are `is_default`. The only track of version 1 has no `name`.
    A track that `hides_game` keeps its true distribution from the methods, which get marginal removal.
    """

    version: int
    name: str
    budgets: tuple[str, ...]
    seeds: tuple[int, ...]
    anchor: str
    definitions: Mapping[str, ProblemDefinition]
    parts: Mapping[str, Part] = field(default_factory=dict)
    is_default: bool = False
    hides_game: bool = False

    @property
    def folder(self) -> Path:
        return FOLDER / f"v{self.version}" / self.name

    @property
    def title(self) -> str:
        return f"Suite {self.version}, {self.name}" if self.name else f"Suite {self.version}"

    @property
    def allows_training(self) -> bool:
        return any(each.training_rows for each in self.definitions.values())

    @cached_property
    def problems(self) -> Mapping[str, "FrozenProblem"]:
        """The frozen problems by their dataset's name. Reading them needs none of the datasets."""
        from bones.suite.frozen import FrozenProblem, read_frozen

        problems = {}
        for name, about in json.loads((self.folder / SETTINGS).read_text(encoding="utf-8")).items():
            definition = self.definitions[name]
            tensors = read_frozen(FOLDER / definition.base) if definition.base else {}
            if definition.instances or not definition.base:
                tensors |= read_frozen(self.folder / "problems" / name)
            key = f"{self.version}/{self.name}/{name}" if self.name else name
            problems[name] = FrozenProblem(
                name, key, **about, tolerance=definition.tolerance, tensors=tensors
            )
        return problems

    def trials(self, part: str | None = None) -> tuple[Trial, ...]:
        """Returns the trials of a score on the whole track, or on one of its parts."""
        return self._trials if part is None else tuple(filter(self.parts[part].includes, self._trials))

    @cached_property
    def _trials(self) -> tuple[Trial, ...]:
        every = (Trial(*each) for each in product(self.problems, self.budgets, self.seeds))
        return tuple(trial for trial in every if self.problems[trial.problem].is_scored_at(trial.budget))


@cache
def all_tracks() -> tuple[Track, ...]:
    """Returns the tracks of every version, with the oldest version and the default tracks first."""
    tracks = []
    for path in FOLDER.glob("v*/**/track.yaml"):
        version, *name = path.parent.relative_to(FOLDER).parts
        given = yaml.safe_load(path.read_text(encoding="utf-8"))
        given |= {"version": version[1:], "name": "".join(name), "definitions": given.pop("problems")}
        tracks.append(TypeAdapter(Track).validate_python(given))
    return tuple(sorted(tracks, key=lambda track: (track.version, not track.is_default, track.name)))


def chosen_tracks(version: object, name: object = None, dataset: str | None = None) -> list[Track]:
    """Returns the track of that name, or else the default tracks. A `dataset` selects those that have it."""
    if not (tracks := [track for track in all_tracks() if str(track.version) == str(version)]):
        raise not_known("suite", version, {str(track.version) for track in all_tracks()})
    where = f"suite {version}"
    if name is not None:
        if not tracks[0].name:
            raise BonesError(f"Suite {version} has no tracks. Leave out track={name}.")
        if name not in (names := [track.name for track in tracks]):
            raise not_known("track", name, names)
        tracks, where = [track for track in tracks if track.name == name], f"the track {name} of {where}"
    having = [track for track in tracks if dataset is None or dataset in track.definitions]
    if not having:
        advice = suggest(dataset, {each for track in tracks for each in track.definitions})
        others = [track for track in all_tracks() if dataset in track.definitions]
        if names := [f"track={each.name}" for each in others if each.name] or [
            f"suite={each.version}" for each in others
        ]:
            advice = f"It is in {' and '.join(names)}."
        raise BonesError(f"dataset={dataset} is not in {where}. {advice}")
    return [track for track in having if track.is_default] or having
