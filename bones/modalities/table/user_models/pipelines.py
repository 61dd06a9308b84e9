"""Finds the estimators inside pipelines, searches and ensembles."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

_METHODS = ("fit", "predict", "predict_proba", "transform")


def parts_of(model: Any) -> Iterator[Any]:
    """Yields the model, and then its nested steps, members and best estimator."""
    return (part for part, _ in nested_parts(model))


def nested_parts(model: Any) -> Iterator[tuple[Any, Any]]:
    """Yields each of `parts_of` with its parent, which comes earlier. The model's parent is None."""
    return _parts(model, None, set())


def final_estimator(model: Any) -> tuple[list[Any], Any]:
    """Returns the transformers of a pipeline or a search, and the estimator that makes its predictions."""
    # A subclass that overrides `predict` may change the final estimator's predictions.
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
    """Returns a function that applies the transformers in `steps`, and then `method`."""
    return lambda rows: method(reduce(lambda data, step: step.transform(data), steps, rows))


def _parts(part: Any, parent: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    if isinstance(part, list | tuple):
        for each in part:
            yield from _parts(each, parent, seen)
    elif id(part) not in seen and any(hasattr(type(part), name) for name in _METHODS):
        seen.add(id(part))
        yield part, parent
        yield from _parts(list(getattr(part, "__dict__", {}).values()), part, seen)
