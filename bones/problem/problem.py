"""The frozen problem, and the one function that builds it."""

from copy import deepcopy
from dataclasses import dataclass, replace

from torch import Tensor

from bones.explainers.base import Task
from bones.explainers.budget import Budget
from bones.games.game import of_class
from bones.games.marginal.evaluators import marginal_game
from bones.games.meter import Meter
from bones.games.players import Players
from bones.problem.plan import BuiltGame, Plan
from bones.problem.reference import cached_reference, reference_key
from bones.problem.spec import ProblemSpec
from bones.support.cache import cache_in_use
from bones.support.gpu import strict_arithmetic
from bones.support.tensor_files import digest


@dataclass(frozen=True)
class Problem(BuiltGame):
    """A game, the instances to explain and their true values. Runs are comparable exactly when `id` is equal.

    `x` [n, ...] and `target` [n] are on the game's device. `empty`, `full` [n] and `reference` [n, d] are
    on the CPU, for the target class. `reference_l1` is the reference's own error. `reference_seconds` is
    what an exact reference takes per instance on this device and these threads, if that is known.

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
    def seed(self) -> int:
        """The `problem_seed`."""
        return self.plan.spec.seed

    def facts(self) -> dict[str, float]:
        """How good the problem's own parts are."""
        own_error = {} if self.reference_l1 is None else {"reference_l1": self.reference_l1}
        return self.plan.facts(self) | own_error

    def copy(self) -> "Problem":
        """One whose game, black box and tensors a metric may change without harm. Only the plan is shared."""
        return replace(self, **deepcopy({name: part for name, part in vars(self).items() if name != "plan"}))

    def task(self, budget: int | str, rows: Tensor | None = None) -> Task:
        """With a meter of its own, and copies of everything, so that no explainer can change the problem.

        `rows` [b, columns] take the place of a marginal game's background.
        """
        plan, device = self.plan, self.x.device
        game, model = deepcopy((self.game, self.blackbox.model(plan.output)))
        background, train = plan.background.to(device, copy=True), plan.train.to(device, copy=True)
        if rows is not None:
            background = rows.to(device, copy=True)
            game = marginal_game(deepcopy(model), background.clone(), players=game.named_players, x=self.x)
        regions, asked = self.players if self.players.map_shape else None, Budget.of(budget)
        coalitions, spare = asked.coalitions(game.players, game.components), asked.spare_rows(game.components)
        task = Task(game, model, background, train, coalitions, regions=regions, spare_rows=spare)
        return task.metered(Meter())


def build_problem(spec: ProblemSpec) -> Problem:
    """Takes the black box, what its removal rule trains and the reference from the cache, or builds them."""
    plan, problem = spec.plan, without_reference(spec)
    if plan.reference_mode == "none":
        return problem
    x, target, task = problem.x, problem.target, problem.task(plan.reference_sampler()[1])
    # The id names the game. The cached values also depend on how it was evaluated, and on the user's code.
    key = [_key(problem, x, plan), type(problem.game).__name__, problem.blackbox.code]
    with cache_in_use(spec.use_cache), strict_arithmetic(spec.device):
        reference, error, seconds = cached_reference(plan, task, x, target, key)
    return replace(problem, reference=reference, reference_l1=error, reference_seconds=seconds)


def without_reference(spec: ProblemSpec) -> Problem:
    """All of the problem but its reference, which is the costly part."""
    plan = spec.plan
    with cache_in_use(spec.use_cache), strict_arithmetic(spec.device):
        built, x = plan.build(), plan.x.to(spec.device)
        empty, full = (of_class(end, built.target).cpu() for end in built.game.ends(x))
    identity = digest([plan.source.digest, _key(built, x, plan)])
    return Problem(**vars(built), id=identity, plan=plan, x=x, empty=empty, full=full)


def _key(built: BuiltGame, x: Tensor, plan: Plan) -> list[object]:
    return [built.key, x, built.target, reference_key(plan)]
