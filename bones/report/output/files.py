"""Writes a report into a folder."""

import json
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from bones.report.output.contents import Section
from bones.report.output.templates import rendered
from bones.report.plots.canvas import png_of, report_style
from bones.report.tables import formats

MANIFEST = ".bones-report.json"


def write_report(
    sections: Sequence[Section],
    out: Path,
    pdf: bool = True,
    update: Callable[[float], None] = lambda done: None,
) -> Path:
    """Writes the files and returns the page's path. It removes only an earlier report's files from `out`."""
    written: list[str] = []

    def write(name: str, content: str | bytes) -> None:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content.encode() if isinstance(content, str) else content)
        written.append(name)

    shown = []
    for number, section in enumerate(sections):
        figures = []
        with report_style():
            for plot in section.plots():
                if pdf:
                    write(f"{section.folder}/{plot.name}.pdf", drawing := plot.to_bytes("pdf"))
                png = png_of(drawing) if pdf else plot.to_bytes("png")
                write(f"{section.folder}/{plot.name}.png", png)
                figures.append((plot.name, plot.caption, b64encode(png).decode()))
        for name, table in section.csv_files.items():
            write(f"{section.folder}/{name}.csv", formats.csv(table))
        if section.tables:
            write(f"{section.folder}/tables.md", "\n".join(map(formats.markdown, section.tables)))
            write(f"{section.folder}/tables.tex", "\n".join(map(formats.latex, section.tables)))
        if section.tables or figures:
            shown.append((section, figures))
        update((number + 1) / len(sections))

    titled = [(section.title, section.tables) for section in sections if section.tables]
    write("report.md", formats.markdown_document(titled))
    write("report.tex", formats.latex_document(titled))
    write("index.html", rendered("page.html", sections=shown, pdf=pdf))
    _remove_outdated(out, written)
    return out / "index.html"


def _remove_outdated(out: Path, written: list[str]) -> None:
    """Removes an earlier report's files, since a plot of deleted runs would look current."""
    with suppress(OSError, ValueError):
        outdated = set(json.loads((out / MANIFEST).read_text(encoding="utf-8"))) - set(written)
        for path in [path for path in out.glob("*/*") if path.relative_to(out).as_posix() in outdated]:
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
    (out / MANIFEST).write_text(json.dumps(written), encoding="utf-8")
