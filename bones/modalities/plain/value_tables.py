"""Games that are read from `.npz` files in shapiq's format, which lists the value of every coalition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.game import Game
from bones.modalities.plain.source import PlainGame
from bones.support.download import fetch
from bones.support.errors import BonesError, not_known, reworded

_MAX_VALUES = 2**26
_MAX_PLAYERS = 22
_MAX_BYTES = 8 * _MAX_PLAYERS * 2**_MAX_PLAYERS + 2**12


class TabulatedGames(Game):
    """Instance [i] is game i, whose values are `tables[i]` [2^d], indexed by a coalition's bit mask."""

    def __init__(self, tables: Tensor) -> None:
        super().__init__(tables.shape[1].bit_length() - 1, 1, chunk_rows=2**16)
        self.tables = tables

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return looked_up(self.tables, x, keep)


def looked_up(tables: Tensor, x: Tensor, keep: Tensor) -> Tensor:
    """Returns the values [B, M, 1] of coalitions [B, M, d] in the `tables` that `x` [B, 1] numbers."""
    indices = (keep.cpu().long() << torch.arange(keep.shape[2])).sum(2)
    return tables[x.cpu(), indices, None].to(x.device)


@dataclass(frozen=True)
class ValueTables:
    """Loads one `.npz` file or a folder of them. Each file is one instance."""

    path: str

    def load(self, rng: np.random.Generator) -> PlainGame:
        path = Path(str(self.path)).expanduser()
        if not path.exists():
            raise BonesError(f"dataset.path={self.path} does not exist.")
        if not path.is_dir():
            return _games([path], path.resolve().as_uri())
        # macOS leaves a hidden ._name.npz beside each file on some disks.
        found = [each for each in path.iterdir() if each.suffix.lower() == ".npz" and each.name[0] != "."]
        if not found:
            raise BonesError(
                f"dataset.path={self.path} holds no .npz file. Folders inside it are not searched."
            )
        return _games(found, path.resolve().as_uri())


@dataclass(frozen=True)
class PublishedGames:
    """Loads one `family` of shapiq's games from a folder under `url`. `checksums.txt` lists its files."""

    family: str
    url: str

    def load(self, rng: np.random.Generator) -> PlainGame:
        lines = (files("bones.modalities.plain") / "checksums.txt").read_text(encoding="utf-8").splitlines()
        checksums = {name: checksum for checksum, name in map(str.split, lines)}
        if self.family not in (families := {name.rpartition("/")[0] for name in checksums}):
            raise not_known("dataset.family", self.family, families)
        names = [name for name in checksums if name.startswith(f"{self.family}/")]
        url = str(self.url).rstrip("/")
        paths = [fetch(f"games/{name}", f"{url}/{quote(name, safe='/=')}", checksums[name]) for name in names]
        return _games(paths, f"{url}/{self.family}")


def _games(paths: Sequence[Path], url: str) -> PlainGame:
    paths = sorted(paths, key=_natural_key)
    first = read_value_table(paths[0])
    if len(paths) * len(first) > _MAX_VALUES:
        raise BonesError(
            f"{len(paths):,} games of {len(first):,} coalitions are over {_MAX_VALUES:,} values."
        )
    tables = [first]
    for path in paths[1:]:
        tables.append(table := read_value_table(path))
        if len(table) != len(first):
            actual, expected = (len(each).bit_length() - 1 for each in (table, first))
            raise BonesError(
                f"{path} has {actual} players, and {paths[0].name} has {expected}. Use a folder per size."
            )
    game, names = TabulatedGames(torch.from_numpy(np.stack(tables))), tuple(path.name for path in paths)
    return PlainGame(game=game, x=torch.arange(len(paths))[:, None], key=game.tables, names=names, url=url)


def _natural_key(path: Path) -> tuple[list[str | int], str]:
    """A natural sort key, which puts game_2 before game_10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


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
        raise BonesError(f"it is larger than any game within the limit of {_MAX_PLAYERS} players")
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
    if (players := coalitions.shape[1]) > _MAX_PLAYERS:
        raise BonesError(f"its {players} players exceed the limit of {_MAX_PLAYERS}")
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
