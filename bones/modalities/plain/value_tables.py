"""Games with a precomputed value for every coalition, from shapiq or from the user."""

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

_MAX_VALUES = 2**26


class TabulatedGames(Game):
    """Instance [i] is game i, whose values are `tables[i]` [2^d], indexed by a coalition's bit mask."""

    def __init__(self, tables: Tensor) -> None:
        super().__init__(tables.shape[1].bit_length() - 1, 1, chunk_rows=2**16)
        self.tables = tables

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        indices = (keep.cpu().long() << torch.arange(self.players)).sum(2)
        return self.tables[x.cpu(), indices, None].to(x.device)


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
