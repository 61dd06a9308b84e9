"""The cheap half of a problem: which instances it uses and what it will cost. Bad settings stop here."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bones.blackboxes.base import ImageRecipe, Recipe, Sight
from bones.console import say
from bones.data.dataset import Dataset, Split
from bones.data.image_dataset import ImageDataset, ImageSplit
from bones.errors import BonesError, require_whole
from bones.explainers.base import Workload
from bones.explainers.traditional.exact import MOST_EXACT_ROWS, describe_cost
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.games.marginal import exact_rows
from bones.games.regions import Regions
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.runtime import CPU, stream

_MOST_EXACT_REGIONS = {"cpu": 9, "cuda": 16}
_USUAL_ROWS, _USUAL_IMAGES = 100, 20


@dataclass(frozen=True)
class Plan:
    """Neither `game.removal` nor `reference_mode` is `auto`. Only images have `regions`."""

    dataset: Dataset | ImageDataset
    instances: Split
    background: Tensor
    game: GameSettings
    reference_mode: str
    reference_budget: int
    exact_rows: float
    seed: int
    regions: Regions | None = None
    most_exact_rows: float = math.inf

    @property
    def players(self) -> tuple[str, ...]:
        if self.regions:
            return self.regions.names
        assert isinstance(self.dataset, Dataset)
        return self.dataset.columns

    def workload(self, budget: int) -> Workload:
        components = 1 if self.game.removal == "surrogate" else len(self.background)
        return Workload(len(self.players), components, budget, self.exact_rows, self.most_exact_rows)


def plan_problem(
    dataset: Dataset | ImageDataset,
    recipe: Recipe,
    instances: int | None,
    game: GameSettings,
    reference: ReferenceSettings,
    seed: int,
    device: torch.device = CPU,
) -> Plan:
    if game.output == "value" and not (isinstance(dataset, Dataset) and dataset.regression):
        raise BonesError("game.output=value is for regression. Use probability or logit.")
    if isinstance(dataset, ImageDataset) and isinstance(recipe, ImageRecipe):
        return _draw_images(dataset, recipe.sight, instances, game, reference, seed, device)
    if isinstance(dataset, ImageDataset):
        raise BonesError("The dataset holds images, and this blackbox is for tables. Try blackbox=resnet18.")
    if isinstance(recipe, ImageRecipe):
        raise BonesError("The dataset is a table, and this blackbox is for images. Try blackbox=mlp.")
    return draw_plan(dataset, instances, game, reference, seed)


def draw_plan(
    dataset: Dataset, instances: int | None, game: GameSettings, reference: ReferenceSettings, seed: int
) -> Plan:
    """The plan for a table."""
    if game.removal == "drop":
        raise BonesError("game.removal=drop is for images. On a table use marginal, baseline or surrogate.")
    game = replace(game, removal="marginal") if game.removal == "auto" else game
    explained = _draw(dataset.validation, instances, "instances", "validation rows", seed)
    if game.removal == "baseline":
        background = dataset.typical_row()
    else:
        background = _draw(dataset.train, game.background, "game.background", "training rows", seed).x
    if dataset.regression:
        game = replace(game, output="value", target="predicted")
    return table_plan(dataset, explained, background, game, reference, seed)


def table_plan(
    dataset: Dataset,
    explained: Split,
    background: Tensor,
    game: GameSettings,
    reference: ReferenceSettings,
    seed: int,
) -> Plan:
    if game.removal == "surrogate":
        rows = _enumerated_rows(len(explained), len(dataset.columns))
    else:
        rows = exact_rows(explained.x, background)
    limit = reference.max_rows or MOST_EXACT_ROWS
    mode = _reference_mode(reference, rows <= limit, describe_cost(rows), limit, len(dataset.columns))
    return Plan(dataset, explained, background, game, mode, reference.budget, rows, seed)


def _draw_images(
    dataset: ImageDataset,
    sight: Sight,
    instances: int | None,
    game: GameSettings,
    reference: ReferenceSettings,
    seed: int,
    device: torch.device,
) -> Plan:
    if game.removal == "marginal":
        raise BonesError("game.removal=marginal is for tables. On images use drop, baseline or surrogate.")
    if game.removal == "auto":
        game = replace(game, removal="drop" if sight.patch else "baseline")
    if game.removal == "drop" and not sight.patch:
        raise BonesError("game.removal=drop needs a ViT with a class token. Use game.removal=baseline.")
    regions, dataset = _regions(sight, game), dataset.framed(sight.framing)
    explained = _draw(dataset.validation, instances, "instances", "validation images", seed)
    rows = _enumerated_rows(len(explained), regions.side**2)
    limit = reference.max_rows or _enumerated_rows(len(explained), _MOST_EXACT_REGIONS[device.type])
    mode = _reference_mode(reference, rows <= limit, f"{rows:.2g} model rows", limit, regions.side**2)
    return Plan(dataset, explained, sight.blank(), game, mode, reference.budget, rows, seed, regions, limit)


def _regions(sight: Sight, game: GameSettings) -> Regions:
    """A ViT's regions are whole patches where they can be, so that every removal has the same players."""
    size, patch = sight.framing.size, sight.patch
    if game.grid is None:
        if not patch:
            raise BonesError("game.grid=null means one player per patch, and this blackbox has no patches.")
        return Regions.grid(size, size // patch, patch)
    if patch and game.grid <= size // patch:
        return Regions.grid(size, game.grid, patch)
    if patch and game.removal != "baseline":
        raise BonesError(
            f"game.grid={game.grid} is finer than the model's {size // patch} x {size // patch} patches. "
            "Use a smaller grid, or game.removal=baseline."
        )
    if game.grid > size:
        raise BonesError(f"game.grid={game.grid} is finer than the {size} x {size} pixels.")
    return Regions.grid(size, game.grid)


def _enumerated_rows(instances: int, players: int) -> float:
    return instances * 2.0**players if players <= 1000 else math.inf


def _draw(split: Split | ImageSplit, count: int | None, key: str, what: str, seed: int) -> Split:
    """The head of one shuffle, so that a larger count keeps the instances of a smaller one."""
    if count is None:
        usual = _USUAL_IMAGES if isinstance(split, ImageSplit) else _USUAL_ROWS
        if (count := min(usual, len(split))) < usual:
            say(f"  There are only {count} {what}, so {key}={count} in place of {usual}")
    require_whole(key, count)
    if count > len(split):
        raise BonesError(f"{key}={count} is more than the {len(split)} {what} that there are.")
    chosen = torch.from_numpy(stream(seed, key).permutation(len(split))[:count])
    return Split(split.x[chosen], split.labels[chosen])


def _reference_mode(
    reference: ReferenceSettings, affordable: bool, cost: str, limit: float, players: int
) -> str:
    if reference.mode == "exact" and not affordable:
        raise BonesError(
            f"reference.mode=exact would take {cost}, over the limit reference.max_rows={limit:g}. "
            "Use reference.mode=sampled, or raise the limit."
        )
    mode = ("exact" if affordable else "sampled") if reference.mode == "auto" else reference.mode
    minimum = KernelSHAP().minimum_budget(players, components=1)
    if mode == "sampled" and reference.budget < minimum:
        raise BonesError(
            f"reference.budget={reference.budget} is too small for {players} players. Use {minimum} or more."
        )
    return mode
