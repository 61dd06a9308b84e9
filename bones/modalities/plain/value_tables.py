"""Games whose every coalition was computed beforehand: shapiq's, and a user's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor

from bones.games.game import Game
from bones.modalities.plain.source import PlainGame
from bones.modalities.plain.table_files import read_value_table
from bones.support.download import fetch
from bones.support.errors import BonesError, not_known

_MOST_VALUES = 2**26


class TabulatedGames(Game):
    """Instance [i] is game i, whose values are `tables[i]` [2^d], indexed by a coalition's bits."""

    def __init__(self, tables: Tensor) -> None:
        super().__init__(tables.shape[1].bit_length() - 1, 1, chunk_rows=2**16)
        self.tables = tables

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        numbers = (keep.cpu().long() << torch.arange(self.players)).sum(2)
        return self.tables[x.cpu(), numbers, None].to(x.device)


@dataclass(frozen=True)
class ValueTables:
    """A folder of `.npz` files, each an instance, or one such file."""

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
    """One `family` of shapiq's games, which is a folder under `url`. `checksums.txt` lists its files."""

    family: str
    url: str

    def load(self, rng: np.random.Generator) -> PlainGame:
        lines = (files("bones.modalities.plain") / "checksums.txt").read_text(encoding="utf-8").splitlines()
        checksums = {name: checksum for checksum, name in map(str.split, lines)}
        if self.family not in (families := {name.rpartition("/")[0] for name in checksums}):
            raise not_known("dataset.family", self.family, families)
        names, url = (
            (name for name in checksums if name.startswith(f"{self.family}/")),
            str(self.url).rstrip("/"),
        )
        paths = [fetch(f"games/{name}", f"{url}/{quote(name, safe='/=')}", checksums[name]) for name in names]
        return _games(paths, f"{url}/{self.family}")


def _games(paths: Sequence[Path], url: str) -> PlainGame:
    paths = sorted(paths, key=_by_number)
    first = read_value_table(paths[0])
    if len(paths) * len(first) > _MOST_VALUES:
        raise BonesError(
            f"{len(paths):,} games of {len(first):,} coalitions are over {_MOST_VALUES:,} values."
        )
    tables = [first]
    for path in paths[1:]:
        tables.append(table := read_value_table(path))
        if len(table) != len(first):
            own, usual = (len(each).bit_length() - 1 for each in (table, first))
            raise BonesError(
                f"{path} has {own} players, and {paths[0].name} has {usual}. Give each size a folder."
            )
    game, names = TabulatedGames(torch.from_numpy(np.stack(tables))), tuple(path.name for path in paths)
    return PlainGame(game=game, x=torch.arange(len(paths))[:, None], key=game.tables, names=names, url=url)


def _by_number(path: Path) -> tuple[list[str | int], str]:
    """Puts game_2 before game_10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name
