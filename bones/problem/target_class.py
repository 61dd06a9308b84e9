"""Finds the class that `game.target_class` names."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from bones.support.errors import BonesError, not_known

_SPELLINGS = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


def class_place(asked: str | float, classes: Sequence[str]) -> int:
    """Its place among the `classes`.

    Hydra and YAML read a bare `1.10` or `true` as a number or a boolean, and its spelling is then lost. It
    stands for the one class that reads the same, and never for a place.
    """
    if isinstance(asked, str) and asked in classes:
        return classes.index(asked)
    alike = [name for name in classes if _reads_as(name, asked)]
    if not alike:
        raise not_known("game.target_class", asked, classes)
    if len(alike) > 1:
        raise BonesError(
            f"game.target_class={asked} could be {' or '.join(alike)}. "
            f"Quote the name, as in \"game.target_class='{alike[0]}'\"."
        )
    return classes.index(alike[0])


def _reads_as(name: str, asked: str | float) -> bool:
    if isinstance(asked, bool):
        return name.casefold() in _SPELLINGS[asked]
    if name in ("True", "False"):  # A table's reader gives these names to any spelling of the two words.
        return name.casefold() == str(asked).casefold()
    try:
        return Decimal(name) == Decimal(str(asked))
    except InvalidOperation:
        return False
