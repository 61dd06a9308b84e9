"""Lets a user's option win over a built-in one that took its name later. Hydra would prefer the built-in."""

from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from bones.old_names import NEWER_OPTIONS


class NewerOptionFiles(FileConfigSource):
    """A folder, of which only the files that are named in `NEWER_OPTIONS` show."""

    @staticmethod
    def scheme() -> str:
        return "newer-options"

    def is_config(self, config_path: str) -> bool:
        group, _, option = config_path.removesuffix(".yaml").partition("/")
        return option in NEWER_OPTIONS.get(group, ()) and super().is_config(config_path)

    def is_group(self, config_path: str) -> bool:
        return False

    def available(self) -> bool:
        return super().is_group("")


class OwnOptionsFirst(SearchPathPlugin):
    """Puts those files of the user's `folder` before the package's."""

    folder: Path | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.prepend("bones", f"{NewerOptionFiles.scheme()}://{self.folder}")


Plugins.instance().register(NewerOptionFiles)
Plugins.instance().register(OwnOptionsFirst)
