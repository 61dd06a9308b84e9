"""The `game` and `reference` sections of the configuration. It imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from bones.games.index import Index
from bones.support.errors import BonesError
from bones.support.schema import Count, Positive, Settings

ReferenceMode = Literal["auto", "exact", "sampled", "none"]
ConditionalKind = Literal["auto", "gaussian", "copula", "forest"]
BackgroundSize = Annotated[Count | Literal["all"], Field(description="a whole number of at least 1, or all")]
ClassName = Annotated[str | bool | int | float, Field(description="the name of one class")]
ColumnGroups = Annotated[Mapping[Any, Any], Field(description="a mapping from a player's name to columns")]


@dataclass(frozen=True)
class GameSettings(Settings, section="game"):
    """The `game` section. `removal` and `output` are names, or sections whose `_target_` is a user's class.

    Each modality has its own removal rules, so `removal` is validated when the problem is planned.
    """

    removal: str | Mapping[str, Any] = "auto"
    background: BackgroundSize | None = 100
    output: Literal["probability", "logit", "value", "margin", "auto"] | Mapping[str, Any] = "probability"
    target: Literal["predicted", "label"] = "predicted"
    surrogate_steps: Count = 3000
    grid: Count | None = 3
    groups: ColumnGroups | None = None
    target_class: ClassName | None = None
    spans: Count | None = 10
    index: str = "shapley"
    order: int | None = None
    conditional: Literal[ConditionalKind, "known"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chosen_index()
        if self.conditional != "auto" and self.removal != "conditional":
            raise BonesError(
                f"game.conditional={self.conditional} applies only to game.removal=conditional. Add that, or "
                "leave game.conditional out."
            )
        if self.target_class is not None and self.target == "label":
            raise BonesError(
                f"game.target_class={self.target_class} explains one class in every instance, and "
                "game.target=label each instance's own. Leave one of them out."
            )

    def chosen_index(self) -> Index:
        """Returns the index that `index` and `order` name."""
        return Index.of(self.index, self.order, "game.")


def index_settings(index: Index) -> dict[str, Any]:
    """Returns the settings of an index. Order 1 is left open, so that a rerun can ask for interactions."""
    return {"index": index.name, "order": index.order if index.order > 1 else None}


@dataclass(frozen=True)
class ReferenceSettings(Settings, section="reference"):
    """The `reference` section. With `max_rows=None` the modality sets the limit on exact values."""

    mode: ReferenceMode = "auto"
    max_rows: Positive | None = None
    budget: Count = 32768
