"""Explains each text, picture, game or prompt as a problem of its own."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import torch

from bones.explainers.base import Explainer
from bones.explainers.traditional.odd_gp.with_errors import OnGivenPairs
from bones.games.index import SHAPLEY, Index
from bones.library.auto import Choice
from bones.library.fitted import GLOBAL_STATE, FittedExplainer
from bones.library.instances import joined
from bones.library.plots.captions import likely_error
from bones.library.preparation import modality_call, problem_and_choice
from bones.library.results import Explanation
from bones.library.saving.archive import FilePath
from bones.modalities.prompt.call import scored_prompt
from bones.modalities.prompt.record import NotRecordedError
from bones.problem.call import AnyInputs, ModelInputs, PromptInputs
from bones.support.console import quietly, say
from bones.support.errors import BonesError

_NOTHING_LEARNT = (
    "An explainer of texts or images has learnt nothing that a file could hold. Call bones.fit again where "
    "you need it. Its explanations can be saved."
)


@dataclass(frozen=True)
class AskedExplainer:
    """The explainer that a call asks for. `named` is its name and itself, or None for `"auto"`."""

    named: tuple[str, Explainer] | None
    settings: Mapping[str, Any]
    budget: int | str | None
    seed: int

    def explained(self, inputs: AnyInputs) -> tuple[Explanation, Choice]:
        """Explains the inputs' own instance, and says how far off the values may be."""
        with GLOBAL_STATE:
            call, problem, choice = problem_and_choice(inputs, self.named, self.settings, self.budget)
            found = FittedExplainer(None, call, problem, choice, self.seed)._explain(None, None, True)
        return _with_error_said(found), choice

    def one_by_one(self, instances: Sequence[tuple[Any, ModelInputs]]) -> Explanation:
        """Explains the inputs of each labelled instance, whose values then do not depend on the others."""
        found = [self.explained(instances[0][1])[0]]
        for _, inputs in instances[1:]:
            with quietly():  # Only the first instance says what is called, and why.
                found.append(last := self.explained(inputs)[0])
            say(" ".join([f"  {len(found)} of {len(instances)}: {last.method}.", *likely_error(last)]))
        return joined(found, [label for label, _ in instances])

    def explained_prompt(self, inputs: PromptInputs) -> Explanation:
        """Explains the answer, and keeps the scores that its spans need, but not the model."""
        with GLOBAL_STATE:
            scored = scored_prompt(inputs)
            found, choice = self.explained(replace(inputs, model=scored))
        again = AskedExplainer((choice.name, choice.explainer), {}, choice.budget, self.seed)
        recorded = replace(inputs, model=replace(scored, scorer=None), tokenizer=None)
        return replace(found, explain_span=partial(again.explained_span, recorded))

    def explained_span(self, whole: PromptInputs, start: object, end: object) -> Explanation:
        """Runs the explainer again on the recorded scores. If it asks for others, Odd GP takes its pairs."""
        inputs = replace(whole, model=whole.model.of_span(start, end))
        with quietly():
            try:
                found, _ = self.explained(inputs)
            except NotRecordedError:
                pairs = torch.from_numpy(inputs.model.recorded_pairs())
                if Index.of(inputs.index, inputs.order) != SHAPLEY or len(pairs) < pairs.shape[1]:
                    raise
                again = replace(self, named=("odd_gp", OnGivenPairs(pairs)), budget=2 * len(pairs))
                found, _ = again.explained(inputs)
        return replace(_with_error_said(found), explain_span=partial(self.explained_span, whole))


def _with_error_said(found: Explanation) -> Explanation:
    for note in likely_error(found):
        say(f"  {note}")
    return found


class FittedPerInstance(FittedExplainer):
    """What `fit` returns for texts and images. It holds the converted model, and has no fixed players."""

    def __init__(self, inputs: ModelInputs, request: AskedExplainer) -> None:
        self._inputs, self._request = replace(inputs, x=None), deepcopy(request)

    @property
    def method(self) -> str:
        return self._request.named[0] if self._request.named else "auto"

    @property
    def reason(self) -> str:
        return "" if self._request.named else "it chooses for each instance, by its number of players"

    @property
    def players(self) -> tuple[str, ...]:
        return ()

    @property
    def terms(self) -> tuple[str, ...]:
        return ()

    def explain(self, x: Any, *, target: Any = None) -> Explanation:
        if x is None:
            raise BonesError("x must hold texts or images, and is None.")
        inputs = replace(self._inputs, x=x, target=self._inputs.target if target is None else target)
        separate = modality_call(inputs).separate
        assert separate is not None
        with GLOBAL_STATE, quietly():
            return self._request.one_by_one(separate(inputs)[1])

    def save(self, path: FilePath) -> None:
        raise BonesError(_NOTHING_LEARNT)

    def to_onnx(self, path: FilePath, *, target: Any = None) -> None:
        raise BonesError(_NOTHING_LEARNT)

    def __repr__(self) -> str:
        return f"FittedExplainer(method={self.method!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(_NOTHING_LEARNT)
