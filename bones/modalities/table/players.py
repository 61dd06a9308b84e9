"""The players of a table: its columns, or groups of columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from bones.games.players import Groups, Players
from bones.modalities.table.reader.grid import find_column
from bones.support.errors import BonesError, as_list


def table_players(columns: Sequence[str], groups: Mapping[Any, Any] | None) -> Players:
    """Returns a player for each group, at the position of its first column, and for each other column."""
    group_of: dict[str, str] = {}
    for key, members in (groups or {}).items():
        if not (members := as_list(members)):
            raise BonesError(f"The group {str(key)!r} is empty. Give it columns, or leave it out.")
        if str(key) in group_of.values():
            raise BonesError(f"Two groups are named {str(key)!r}.")
        for member in map(str, members):
            column = member if member in columns else find_column(member, columns, f"The group {str(key)!r}")
            if column in group_of:
                where = "twice" if group_of[column] == str(key) else f"and in the group {str(key)!r}"
                raise BonesError(f"Column {column!r} is in the group {group_of[column]!r} {where}.")
            group_of[column] = str(key)
    for name in group_of.values():
        if name in columns and name not in group_of:
            raise BonesError(f"The group {name!r} has the name of a column that is in no group. Rename it.")
    owners = [group_of.get(column, column) for column in columns]
    names = tuple(dict.fromkeys(owners))
    return Players(names) if len(names) == len(columns) else Groups(names, tuple(map(names.index, owners)))
