"""Validates a user's explainer, for the command line and the library alike."""

from typing import Literal

from bones.explainers.base import Explainer
from bones.support.errors import BonesError
from bones.support.schema import check_value


def checked_explainer(name: object, explainer: object) -> Explainer:
    """Returns the explainer after validating its type and its class attributes. `name` is for messages."""
    if not isinstance(explainer, Explainer):
        raise BonesError(f"{name} must be a subclass of bones.Explainer.")
    kind = type(explainer).__name__
    check_value(f"{kind}.family", explainer.family, Literal["traditional", "neural", "control"])
    check_value(f"{kind}.estimand", explainer.estimand, Literal["game", "proxy"])
    return explainer
