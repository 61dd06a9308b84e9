"""All that a run holds, as a value that can wait on disk while the store is out of reach."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from bones.support.files import atomic_write

FORMAT_VERSION = "1"
_FIELDS = "record.json"


@dataclass
class RunRecord:
    """`dataset` is a name, a digest and a source. `curves` holds metrics by training step."""

    name: str
    tags: dict[str, str]
    params: dict[str, str]
    dataset: tuple[str, str, str]
    files: dict[str, bytes]
    curves: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as scratch, ZipFile(scratch, "w") as archive:
            fields = vars(self) | {"files": list(self.files), "format": FORMAT_VERSION}
            archive.writestr(_FIELDS, json.dumps(fields))
            for name, content in self.files.items():
                archive.writestr(name, content)

    @classmethod
    def load(cls, path: Path) -> "RunRecord | None":
        """None if the file is missing, damaged or in another format."""
        try:
            with ZipFile(path) as archive:
                fields = json.loads(archive.read(_FIELDS))
                files = {name: archive.read(name) for name in fields["files"]}
        except (OSError, BadZipFile, KeyError, ValueError):
            return None
        is_ours = fields.pop("format") == FORMAT_VERSION
        return cls(**fields | {"files": files}) if is_ours else None
