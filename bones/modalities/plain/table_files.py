"""Reads one game from an `.npz` file that lists every coalition's value, as shapiq saves them."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from bones.support.errors import BonesError, reworded

MOST_PLAYERS = 22
_MOST_BYTES = 8 * MOST_PLAYERS * 2**MOST_PLAYERS + 2**12


def read_value_table(path: Path) -> NDArray[np.float64]:
    """The values [2^d], by the number that has bit j set if player j is in the coalition."""
    try:
        with reworded("it cannot be read"):
            return _in_order(**_arrays(path))
    except BonesError as error:
        raise BonesError(f"Cannot use {path}: {str(error).rstrip('.')}.") from error


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with ZipFile(path) as archive:
            sizes = {each.filename.removesuffix(".npy"): each.file_size for each in archive.infolist()}
    except BadZipFile as error:
        raise BonesError("it is cut short, or was not saved by numpy.savez") from error
    if lacking := [name for name in ("coalitions", "values") if name not in sizes]:
        raise BonesError(
            f"it has no array named {lacking[0]}, only {', '.join(list(sizes)[:8]) or 'nothing'}"
        )
    if max(sizes.values()) > _MOST_BYTES:
        raise BonesError(f"it is larger than any game within the limit of {MOST_PLAYERS} players")
    with np.load(path, allow_pickle=False) as arrays:
        try:
            return {name: arrays[name] for name in ("coalitions", "values", "n_players") if name in sizes}
        except ValueError as error:
            if "pickle" in str(error):
                raise BonesError(
                    "it holds Python objects, and BONES loads no pickles. Save plain arrays"
                ) from error
            raise


def _in_order(coalitions: NDArray[Any], values: NDArray[Any], n_players: Any = None) -> NDArray[np.float64]:
    if (
        coalitions.ndim != 2
        or not coalitions.shape[1]
        or values.shape not in ((len(coalitions),), (len(coalitions), 1))
    ):
        shapes = f"{list(coalitions.shape)} and {list(values.shape)}"
        raise BonesError(f"coalitions and values must have the shapes [2^d, d] and [2^d], not {shapes}")
    if (players := coalitions.shape[1]) > MOST_PLAYERS:
        raise BonesError(f"its {players} players are past the limit of {MOST_PLAYERS}")
    if n_players is not None and n_players.ravel().tolist() != [players]:
        raise BonesError(f"n_players is {n_players}, and its coalitions have {players} columns")
    if coalitions.dtype.kind not in "biuf" or not ((coalitions == 0) | (coalitions == 1)).all():
        raise BonesError("its coalitions must hold only true and false, or 1 and 0")
    if values.dtype.kind not in "biuf":
        raise BonesError(f"its values must be real numbers, not {values.dtype}")
    numbers = np.zeros(len(coalitions), dtype=np.int64)
    for player in range(players):
        numbers |= coalitions[:, player].astype(np.int64) << player
    counts, table = np.bincount(numbers, minlength=2**players), np.zeros(2**players)
    table[numbers] = values.ravel()
    faults = {"repeated": counts > 1, "missing": counts == 0, "without a finite value": ~np.isfinite(table)}
    if found := [
        _describe(np.flatnonzero(where), fault, players) for fault, where in faults.items() if where.any()
    ]:
        raise BonesError("; ".join(found))
    return table


def _describe(numbers: NDArray[np.intp], fault: str, players: int) -> str:
    members = ", ".join(str(player) for player in range(players) if numbers[0] >> player & 1)
    others = f", and {len(numbers) - 1:,} more likewise" if len(numbers) > 1 else ""
    return f"the coalition {{{members}}} is {fault}{others}"
