"""Reads one game from an `.npz` file in shapiq's format, which lists the value of every coalition."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from bones.support.errors import BonesError, reworded

MOST_PLAYERS = 22
_MAX_BYTES = 8 * MOST_PLAYERS * 2**MOST_PLAYERS + 2**12


def read_value_table(path: Path) -> NDArray[np.float64]:
    """Returns the values [2^d]. Bit j of an index is set if player j is in the coalition."""
    try:
        with reworded("it cannot be read"):
            return _value_table(**_arrays(path))
    except BonesError as error:
        raise BonesError(f"Cannot use {path}: {str(error).rstrip('.')}.") from error


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with ZipFile(path) as archive:
            sizes = {each.filename.removesuffix(".npy"): each.file_size for each in archive.infolist()}
    except BadZipFile as error:
        raise BonesError("it is truncated, or was not saved by numpy.savez") from error
    if absent := [name for name in ("coalitions", "values") if name not in sizes]:
        raise BonesError(f"it has no array named {absent[0]}, only {', '.join(list(sizes)[:8]) or 'nothing'}")
    if max(sizes.values()) > _MAX_BYTES:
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


def _value_table(
    coalitions: NDArray[Any], values: NDArray[Any], n_players: Any = None
) -> NDArray[np.float64]:
    if (
        coalitions.ndim != 2
        or not coalitions.shape[1]
        or values.shape not in ((len(coalitions),), (len(coalitions), 1))
    ):
        shapes = f"{list(coalitions.shape)} and {list(values.shape)}"
        raise BonesError(f"coalitions and values must have the shapes [2^d, d] and [2^d], not {shapes}")
    if (players := coalitions.shape[1]) > MOST_PLAYERS:
        raise BonesError(f"its {players} players exceed the limit of {MOST_PLAYERS}")
    if n_players is not None and n_players.ravel().tolist() != [players]:
        raise BonesError(f"n_players is {n_players}, and its coalitions have {players} columns")
    if coalitions.dtype.kind not in "biuf" or not ((coalitions == 0) | (coalitions == 1)).all():
        raise BonesError("its coalitions must hold only true and false, or 1 and 0")
    if values.dtype.kind not in "biuf":
        raise BonesError(f"its values must be real numbers, not {values.dtype}")
    indices = np.zeros(len(coalitions), dtype=np.int64)
    for player in range(players):
        indices |= coalitions[:, player].astype(np.int64) << player
    counts, table = np.bincount(indices, minlength=2**players), np.zeros(2**players)
    table[indices] = values.ravel()
    defects = {"repeated": counts > 1, "missing": counts == 0, "without a finite value": ~np.isfinite(table)}
    if found := [
        _describe(np.flatnonzero(where), defect, players) for defect, where in defects.items() if where.any()
    ]:
        raise BonesError("; ".join(found))
    return table


def _describe(indices: NDArray[np.intp], defect: str, players: int) -> str:
    members = ", ".join(str(player) for player in range(players) if indices[0] >> player & 1)
    others = f", and {len(indices) - 1:,} more likewise" if len(indices) > 1 else ""
    return f"the coalition {{{members}}} is {defect}{others}"
