"""An explainer that is fitted once, and then explains any rows."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from threading import RLock
from typing import Any, NoReturn

from torch import Tensor

from bones.explainers.base import Estimate
from bones.explainers.traditional.rowwise import RowWise
from bones.games.imputed import shared_ends
from bones.games.index import SHAPLEY
from bones.library.auto import Choice
from bones.library.components import default_budget
from bones.library.ends import ends_from_values, ends_of
from bones.library.labelling import Labeller
from bones.library.preparation import problem_and_choice
from bones.library.results import Explanation
from bones.library.routing import Router, in_order
from bones.library.saving.archive import FITTED, FilePath, write_archive
from bones.library.saving.fitted_file import Fit, stored_fit
from bones.problem.call import ModelInputs, NeedsRefit, OwnInstances, Part, PreparedCall
from bones.problem.problem import Problem
from bones.support.console import quietly
from bones.support.errors import BonesError
from bones.support.gpu import strict_arithmetic
from bones.support.runtime import seeded_torch, stream

# Fitting sets and restores global state: torch's generator and threads, NumPy's generator, and inside pandas
# and scikit-learn the warning filters. Concurrent calls would corrupt that state and each other's timings.
GLOBAL_STATE = RLock()


class FittedExplainer:
    """An explainer for one model and background, which `bones.fit` and `bones.load` return.

    It keeps a reference to the model, so fit it again after you change the model.

    Examples:
        >>> import bones
        >>> fitted = bones.fit(lambda rows: rows.prod(1), [[0, 0], [1, 1]])
        >>> fitted.method, fitted.explain([[3, 2]]).values.to_numpy()
        ('exact', array([[3. , 2.5]]))
    """

    def __init__(
        self,
        inputs: ModelInputs | None,
        call: PreparedCall,
        problem: Problem,
        choice: Choice,
        seed: int,
        background_errors: bool = False,
        state: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Fits the explainer. Call `bones.fit` or `bones.load` instead of this constructor.

        Args:
            inputs: The arguments that define the problem, or None if it is not to be saved.
            call: What their modality made of them.
            problem: The game, with the rows on which its shortcuts were tested.
            choice: The explainer and its budget.
            seed: The seed of the explainer.
            background_errors: Whether `rowwise` estimates those errors if the explainer does not.
            state: The state of the trained explainer, which replaces training.
        """
        self._problem, self._lock = problem, RLock()
        self._reader = call.reader(problem) if call.reader else OwnInstances(call.labels, problem)
        self._fit = Fit(inputs, call, problem, choice, seed, background_errors)
        self._labeller = Labeller(problem.plan, choice.name, choice.reason)
        with strict_arithmetic(problem.x.device), seeded_torch(stream(seed, "torch")):
            self._router, self._error_router = Router(problem, choice, seed, state), None
            if background_errors and "background_errors" not in self._router.bound.undefined:
                self._error_router = Router(
                    problem, Choice("", RowWise(), default_budget(problem.plan)), seed
                )

    @property
    def method(self) -> str:
        """The name of the explainer."""
        return self._router.choice.name

    @property
    def reason(self) -> str:
        """Why `"auto"` chose that explainer."""
        return self._router.choice.reason

    @property
    def players(self) -> tuple[str, ...]:
        """The names of the players, which are the first columns of an explanation's values."""
        return tuple(self._problem.players.names)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of all columns of an explanation's values: the players, and then any interactions."""
        return self._problem.plan.term_names

    def explain(self, x: Any, *, target: Any = None) -> Explanation:
        """Computes the values at the rows `x`. It prints nothing, and is safe from several threads.

        Args:
            x: The rows to explain: a frame, array, tensor, sparse matrix or list [n, ...], or a single row.
            target: The output to explain, as in `bones.explain`. The default is the one given at fit.

        Returns:
            The attributions, with their base values and any standard errors.

        Raises:
            BonesError: If the rows do not have the background's columns, or the model fails on them.
        """
        with quietly():
            try:
                return self._explain(x, target, shows_progress=False)
            except NeedsRefit as need:
                if self._router.choice.explainer.family == "neural":
                    raise
                return self._refitted(need.inputs)._explain(x, target, shows_progress=False)

    def save(self, path: FilePath) -> None:
        """Writes the explainer to one file, which `bones.load(path, model)` reads.

        The file holds the background rows, each column's levels and range, and any trained network. It holds
        neither the model nor any row of `train` or `sample`.

        Args:
            path: The file, such as `"credit.bones"`. An existing one is replaced only by a complete one.

        Raises:
            BonesError: If a column holds objects that only a pickle could store, the model has changed since
                the fit, or the file cannot be written.
        """
        with self._exclusive():
            contents = stored_fit(self._fit)
        write_archive(path, FITTED, contents)

    def to_onnx(self, path: FilePath, *, target: Any = None) -> None:
        """Writes a neural explainer as an ONNX graph, after checking it in ONNX Runtime against torch.

        The graph has an input for each column, or the matrix `rows` for an array of numbers. It holds a torch
        module, or trees or layers that BONES has read. For another model it also takes `model_output`. It
        returns `values`, `empty`, `full`, `target` and any `standard_errors`. With a tolerance, the rows that
        would be sampled get NaN, and `needs_sampling` marks them.

        Args:
            path: The file, such as `"credit.onnx"`. An existing one is replaced only by a complete one.
            target: The output to explain in all rows, or `"predicted"`. The default is the one given at fit.

        Raises:
            BonesError: If the explainer has no network, the `onnx` extra is missing, or the check fails.
        """
        try:
            from bones.library.saving.onnx_export import export
        except ModuleNotFoundError as error:
            raise BonesError('to_onnx needs an extra: pip install ".[onnx]" in BONES\'s folder.') from error
        with GLOBAL_STATE, self._exclusive(), strict_arithmetic(self._problem.x.device):
            export(path, self._fit, self._reader, target)

    def __repr__(self) -> str:
        game, output = self._problem.game, self._problem.plan.output.name
        index = self._problem.index
        other = "" if index == SHAPLEY else f", index={index.name!r}, order={index.order}"
        return f"FittedExplainer(method={self.method!r}, output={output!r}, players={game.players}{other})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A FittedExplainer cannot be pickled or copied. Use its save method and bones.load.")

    def _warm_up(self) -> None:
        """Does the remaining work that later requests share. `bones.explain` has only one, and skips it."""
        with self._exclusive(), quietly():
            self._reader.widen()
            for router in filter(None, (self._router, self._error_router)):
                router.warm_up()

    def _refitted(self, inputs: ModelInputs) -> "FittedExplainer":
        """Fits again for one request whose rows have other players, such as new words in sparse rows."""
        fit, choice = self._fit, self._fit.choice
        with GLOBAL_STATE, self._lock:
            named = None if choice.reason else (choice.name, deepcopy(choice.explainer))
            built = problem_and_choice(inputs, named, choice.settings, choice.asked_budget)
            return FittedExplainer(inputs, *built, fit.seed, fit.background_errors)

    def _explain(self, x: Any, target: Any, shows_progress: bool) -> Explanation:
        with self._exclusive():
            request = self._reader.read(x, target)
            with closing(request.parts) as parts:
                found = [self._explain_part(part, request.target, shows_progress) for part in parts]
        indices, estimates, *columns = zip(*found, strict=True)
        classes, empty, full = (in_order(each, indices) for each in columns)
        estimate = self._router.joined(estimates, indices)
        return self._labeller.explanation(estimate, classes, empty, full, request.labels)

    def _explain_part(
        self, part: Part, targets: Tensor | None, shows_progress: bool
    ) -> tuple[Tensor, Estimate, Tensor, Tensor, Tensor]:
        """Returns the rows' indices, their estimate, their classes and the two ends' values, on the CPU."""
        router, x, base_values = self._router, part.x, None if part.built else self._router.base_values
        if targets is not None and targets.shape != part.indices.shape:
            targets = targets[part.indices]
        with shared_ends():  # A neural explainer or a sampler asks for them again.
            ends = None
            if base_values is None or targets is None or not self._problem.index.adds_up:
                ends = ends_of(part.built or self._problem, self._problem.plan.output, x, targets)
                targets = ends.target
            target = targets.to(x.device)
            estimate = router.estimate(x, target, part.built, shows_progress)
            if self._error_router and estimate.background_errors is None:
                errors = self._error_router.estimate(x, target, part.built, shows_progress).background_errors
                estimate = replace(estimate, background_errors=errors)
            if self._problem.plan.distribution_kind and estimate.background_errors is not None:
                errors = self._problem.plan.distribution_errors(self._problem, x, target)
                estimate = replace(estimate, distribution_errors=errors)
        if ends is None:
            assert base_values is not None
            ends = ends_from_values(base_values, targets, estimate.values)
        return part.indices, estimate, *ends

    def _exclusive(self) -> ExitStack:
        """Games and explainers hold meters and caches, so calls take turns. Most need no global state."""
        device, router = self._problem.x.device, self._router
        with ExitStack() as stack:
            if router.choice.explainer.uses_global_state or device.type != "cpu":
                stack.enter_context(GLOBAL_STATE)
                stack.enter_context(strict_arithmetic(device))
                stack.enter_context(seeded_torch(stream(router.seed, "torch")))
            stack.enter_context(self._lock)
            return stack.pop_all()
