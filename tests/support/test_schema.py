from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
import torch

from bones.support.errors import BonesError
from bones.support.schema import Count, Settings


@dataclass
class Base(Settings, section="explainer"):
    steps: Count = 1


@dataclass
class Derived(Base):
    width: Count = 1
    scale: float = 1
    note: Annotated[int, "a user's own remark"] = 0
    start: Literal["zeros"] | torch.Tensor = "zeros"


@pytest.mark.parametrize("key", ["steps", "width"])
def test_a_subclass_validates_inherited_and_added_settings(key):
    with pytest.raises(BonesError, match=rf"explainer\.{key} must be a whole number of at least 1, not 0"):
        Derived(**{key: 0})


def test_a_subclass_may_add_fields_of_other_types():
    settings = Derived(scale="any", note=None, start=torch.ones(2))
    assert (settings.scale, settings.note, settings.start.tolist()) == ("any", None, [1, 1])
