"""The estimators that a model is made of."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

_METHODS = ("fit", "predict", "predict_proba", "transform")


def parts_of(model: Any) -> Iterator[Any]:
    """The model itself, and then its steps, members and best estimator, in the order that they are kept."""
    return (part for part, _ in nested_parts(model))


def nested_parts(model: Any) -> Iterator[tuple[Any, Any]]:
    """The same, each with the part that holds it, which comes earlier. The model itself has None."""
    return _parts(model, None, set())


def final_estimator(model: Any) -> tuple[list[Any], Any]:
    """The steps that transform the rows, and the estimator whose answers pipelines and searches pass on."""
    # A derived class with a `predict` of its own may do anything to those answers.
    module = getattr(getattr(type(model), "predict", None), "__module__", None) or ""
    if not module.startswith(("sklearn.", "imblearn.")):
        return [], model
    if hasattr(model, "best_estimator_"):
        return final_estimator(model.best_estimator_)
    if hasattr(model, "steps"):
        *earlier, last = (step for _, step in model.steps)
        steps, final = final_estimator(last)
        return [step for step in earlier if hasattr(step, "transform")] + steps, final
    return [], model


def through_steps(steps: list[Any], method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A `method` of a final estimator, on the rows that the whole pipeline takes."""
    return lambda rows: method(reduce(lambda data, step: step.transform(data), steps, rows))


def _parts(part: Any, holder: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    if isinstance(part, list | tuple):
        for each in part:
            yield from _parts(each, holder, seen)
    elif id(part) not in seen and any(hasattr(type(part), name) for name in _METHODS):
        seen.add(id(part))
        yield part, holder
        yield from _parts(list(getattr(part, "__dict__", {}).values()), part, seen)
