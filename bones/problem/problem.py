"""The frozen problem, and the one function that builds it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bones.explainers.base import Task
from bones.games.game import of_class, with_players
from bones.games.index import Index
from bones.games.players import Players
from bones.problem.plan import BuiltGame, Plan, ProblemSpec
from bones.problem.reference import cached_reference, reference_key
from bones.support.cache import cache_in_use
from bones.support.gpu import strict_arithmetic
from bones.support.tensor_files import digest


@dataclass(frozen=True)
class Problem(BuiltGame):
    """A game, the instances to explain and their true values. Runs are comparable exactly when `id` is equal.

    Attributes:
        game: The value function of the explained output.
        curve_game: The same removal rule on the predicted probability or value, which the curves use.
        target: The index [n] of each instance's class, on the game's device.
        blackbox: The model that is explained.
        key: The contents that identify the game.
        id: The `problem_id`, a digest of the data, the game, the instances and the kind of reference.
        plan: The problem's settings, data and costs.
        x: The instances [n, ...], on the game's device.
        empty: The value [n] of the empty coalition for the target class, on the CPU.
        full: The value [n] of the full coalition for the target class, on the CPU.
        reference: The reference values [n, terms] on the CPU, or None if there are none.
        reference_l1: The mean L1 error of the reference itself, in its top order.
        reference_seconds: The time per instance of an exact reference on this device and thread count.

    Examples:
        >>> import bones
        >>> class Total(bones.Metric):
        ...     def score(self, estimate, problem: bones.Problem):
        ...         return problem.full - problem.empty
        >>> found = bones.compare(lambda rows: rows.sum(1), [[1, 2]], [[0, 0]], ["exact"], metrics=[Total()])
        >>> found.scores["Total"].tolist()
        [3.0]
    """

    id: str
    plan: Plan
    x: Tensor
    empty: Tensor
    full: Tensor
    reference: Tensor | None = None
    reference_l1: float | None = None
    reference_seconds: float | None = None

    @property
    def players(self) -> Players:
        """The players' names, and which inputs each one owns."""
        return self.plan.players

    @property
    def index(self) -> Index:
        """The index that is estimated."""
        return self.plan.index

    @property
    def top_reference(self) -> Tensor | None:
        """The reference's columns of the top order, by which methods are ranked."""
        return None if self.reference is None else self.reference[:, self.plan.terms.top]

    @property
    def seed(self) -> int:
        """The `problem_seed`."""
        return self.plan.spec.seed

    def facts(self) -> dict[str, float]:
        """Returns quality metrics of the problem itself, such as the black box's accuracy."""
        own_error = {} if self.reference_l1 is None else {"reference_l1": self.reference_l1}
        return self.plan.facts(self, self.id, self.reference) | own_error

    def copy(self) -> "Problem":
        """Returns a copy whose game, black box and tensors may be modified. Only the plan is shared."""
        return replace(self, **deepcopy({name: part for name, part in vars(self).items() if name != "plan"}))

    def task(self, budget: int | str, components: Tensor | None = None) -> Task:
        """Returns a task with its own meter and copies of everything, so no explainer can change the problem.

        Args:
            budget: The coalitions per instance, or a budget with a unit, such as `"8d"` or `"1000rows"`.
            components: The indices [k] of the game's components to keep. The default is all of them.
        """
        return self.plan.task(self, budget, components)


def parts_of(problem: Problem) -> list[Problem]:
    """Splits a problem into one for each number of players, so no explainer or metric sees any padding."""
    if (sizes := problem.plan.sizes) is None:
        return [problem]
    parts = []
    for size in sizes.unique().tolist():
        plan, rows = problem.plan.of_size(size), sizes == size
        games = {name: with_players(getattr(problem, name), plan.players) for name in ("game", "curve_game")}
        arrays = {name: getattr(problem, name)[rows] for name in ("x", "target", "empty", "full")}
        reference = None if problem.reference is None else cut_to(problem.reference, problem, size)
        parts.append(replace(problem, plan=plan, reference=reference, **games, **arrays))  # type: ignore[arg-type]
    return parts


def cut_to(values: Tensor, problem: Problem, size: int) -> Tensor:
    """Selects from `values` [n] or [n, terms] the instances that have `size` players, and their terms."""
    if problem.plan.sizes is None:
        return values
    values = values[problem.plan.sizes == size]
    return values if values.ndim == 1 else values[:, terms_within(problem.plan, size)]


def joined_rows(parts: Sequence[Tensor], problem: Problem) -> Tensor:
    """Joins a tensor [k, ...] from each of `parts_of(problem)`, in the order of the problem's instances."""
    if problem.plan.sizes is None:
        return parts[0]
    return torch.cat(list(parts))[problem.plan.sizes.argsort(stable=True).argsort()]


def joined_values(parts: Sequence[Tensor], problem: Problem) -> Tensor:
    """Reverses `cut_to`. A term that an instance lacks gets zero, as that of a null player would."""
    if problem.plan.sizes is None or parts[0].ndim == 1:
        return joined_rows(parts, problem)
    padded = [part.new_zeros(len(part), len(problem.plan.terms)) for part in parts]
    for whole, part, size in zip(padded, parts, problem.plan.sizes.unique().tolist(), strict=True):
        whole[:, terms_within(problem.plan, size)] = part
    return joined_rows(padded, problem)


def terms_within(plan: Plan, size: int) -> Tensor:
    """Returns which terms [terms] consist of the first `size` players alone."""
    return plan.terms.products(torch.arange(len(plan.players)) < size)


def build_problem(spec: ProblemSpec) -> Problem:
    """Builds the problem. The black box, the surrogate and the reference come from the cache if possible."""
    problem = without_reference(spec)
    if spec.plan.reference_mode == "none":
        return problem
    with cache_in_use(spec.use_cache), strict_arithmetic(spec.device):
        values, errors, seconds = zip(*map(_reference, parts_of(problem)), strict=True)
    shares = [len(each) / len(problem.x) for each in values]
    error, time = (
        None if None in each else sum(share * part for share, part in zip(shares, each, strict=True))
        for each in (errors, seconds)
    )
    return replace(
        problem, reference=joined_values(values, problem), reference_l1=error, reference_seconds=time
    )


def _reference(problem: Problem) -> tuple[Tensor, float, float | None]:
    plan, x = problem.plan, problem.x
    # The id names the game. The cached values also depend on how it was evaluated, and on the user's code.
    key = [_key(problem, x, plan), type(problem.game).__name__, problem.blackbox.code]
    return cached_reference(plan, problem.task(plan.reference_sampler()[1]), x, problem.target, key)


def without_reference(spec: ProblemSpec) -> Problem:
    """Builds the problem without its reference, which is the costly part."""
    plan = spec.plan
    with cache_in_use(spec.use_cache), strict_arithmetic(spec.device):
        built, x = plan.build(), plan.x.to(spec.device)
        empty, full = (of_class(end, built.target).cpu() for end in built.game.ends(x))
    identity = digest([plan.source.digest, _key(built, x, plan)])
    return Problem(**vars(built), id=identity, plan=plan, x=x, empty=empty, full=full)


def _key(built: BuiltGame, x: Tensor, plan: Plan) -> list[object]:
    return [built.key, x, built.target, reference_key(plan)]
