"""The `game` and `reference` sections of the configuration."""

from dataclasses import dataclass

from bones.errors import require_choice, require_positive, require_whole
from bones.explainers.traditional.exact import MOST_EXACT_ROWS
from bones.games.model import OUTPUTS


@dataclass(frozen=True)
class GameSettings:
    removal: str = "marginal"
    background: int | None = 100
    output: str = "probability"
    target: str = "predicted"
    surrogate_steps: int = 3000
    grid: int | None = 3

    def __post_init__(self) -> None:
        require_choice("game.removal", self.removal, ("auto", "marginal", "baseline", "drop", "surrogate"))
        if self.background is not None:
            require_whole("game.background", self.background)
        require_choice("game.output", self.output, OUTPUTS)
        require_choice("game.target", self.target, ("predicted", "label"))
        require_whole("game.surrogate_steps", self.surrogate_steps)
        if self.grid is not None:
            require_whole("game.grid", self.grid)


@dataclass(frozen=True)
class ReferenceSettings:
    mode: str = "auto"
    max_rows: float | None = MOST_EXACT_ROWS
    budget: int = 32768

    def __post_init__(self) -> None:
        require_choice("reference.mode", self.mode, ("auto", "exact", "sampled", "none"))
        if self.max_rows is not None:
            require_positive("reference.max_rows", self.max_rows)
        require_whole("reference.budget", self.budget)
