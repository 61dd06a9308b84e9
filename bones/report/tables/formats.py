"""Writes tables as Markdown, LaTeX and CSV. Every name is escaped."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import pandas as pd

from bones.report.tables.text_tables import Cell, TextTable

_ROWS_PER_PAGE = 22
_LATEX = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
}
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_OTHER_GLYPHS = "ßæÆœŒøØłŁ\u2018\u2019“”„«»\u2013—…€£°§¡¿"
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx,xcolor}
\begin{document}
"""


def printable(text: str) -> str:
    """Returns the text on one line, without control characters that a terminal would interpret."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def shortened(name: object, width: int = 28) -> str:
    """Returns the name on one line. A long name loses its middle, since names often differ at their ends."""
    text, tail = printable(str(name)), (width - 4) // 2
    return text if len(text) <= width else f"{text[: width - tail - 1]}…{text[-tail:]}"


def markdown_text(text: str) -> str:
    """Escapes everything that Markdown or HTML would read as markup."""
    escaped = re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown_paragraph(text: str) -> str:
    """Also escapes a paragraph's start, which Markdown could read as a list marker or as indented code."""
    return re.sub(r"^(\d+(?=[.)])|(?=[-+]))", r"\1\\", markdown_text(text).lstrip())


def markdown(table: TextTable) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = ["---" if table.is_text_column(column) else "---:" for column in range(len(table.headings))]
    rows = [[markdown_text(f"{cell.text} {cell.interval}".strip()) for cell in row] for row in table.rows]
    grid = "\n".join(map(line, [list(map(markdown_text, table.headings)), rule, *rows]))
    body = [grid] if rows else []
    opening = [*map(_markdown_paragraph, table.answers), f"### {markdown_text(table.title)}"]
    parts = [*opening, *body, *map(_markdown_paragraph, table.all_notes())]
    return "\n\n".join(parts) + "\n"


def latex_text(text: str) -> str:
    """Escapes text for LaTeX. A character that pdflatex has no glyph for is written as its code point."""

    def escaped(character: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", character))
        accented = base.isascii() and ord(character) < 0x180 and all(mark in _ACCENTS for mark in marks)
        is_known = accented or character in _OTHER_GLYPHS or character in _LATEX
        return _LATEX.get(character, character) if is_known else f"{{[}}U+{ord(character):04X}{{]}}"

    written = "".join(map(escaped, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"(,(?=,)|'(?=')|[`!?](?=`))", r"\1{}", written)  # These pairs would form ligatures.


def latex(table: TextTable) -> str:
    """Returns LaTeX that needs the packages booktabs and graphicx, and xcolor for shaded words."""

    def cell(content: Cell) -> str:
        text, interval = latex_text(content.text), latex_text(content.interval)
        stacked = rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\\scriptsize {interval}\end{{tabular}}"
        return stacked if interval else text

    def alignment(column: int) -> str:
        longest = max(len(row[column].text) for row in table.rows)
        return "r" if not table.is_text_column(column) else "l" if longest < 50 else "p{8cm}"

    parts = [rf"\noindent {latex_text(sentence)}" for sentence in table.answers]
    parts.append(rf"\subsection*{{{latex_text(table.title)}}}")
    paragraphs, grid = (table.rows, ()) if table.is_prose else ((), table.rows)
    parts += map(_latex_paragraph, paragraphs)
    for start in range(0, len(grid), _ROWS_PER_PAGE):
        lines = [
            r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(map(alignment, range(len(table.headings))))}}}",
            r"\toprule",
            " & ".join(map(latex_text, table.headings)) + r" \\",
            r"\midrule",
            *(" & ".join(map(cell, row)) + r" \\" for row in grid[start : start + _ROWS_PER_PAGE]),
            r"\bottomrule",
            r"\end{tabular}}",
        ]
        parts.append("\n".join(lines))
    parts += [rf"\smallskip\noindent{{\small {latex_text(note)}}}" for note in table.all_notes()]
    return "\n\n".join(parts) + "\n"


def _latex_paragraph(row: Sequence[Cell]) -> str:
    """Sets a text as a paragraph with a box per word, since LaTeX cannot break a table's row or a box."""
    words = [rf"\textbf{{{latex_text(cell.text)}}}" for cell in row if not cell.parts]
    for part in (part for cell in row for part in cell.parts):
        box = rf"\colorbox[HTML]{{{part.colour[1:].upper()}}}{{\strut "
        for word in part.text.split():
            words.append(
                r"\allowbreak".join(f"{box}{latex_text(piece)}}}" for piece in re.findall(".{1,40}", word))
            )
        words.append(rf"{box}\tiny {latex_text(part.number)}}}")
    return "{\\raggedright\\setlength{\\fboxsep}{1pt}\n" + "\n".join(words) + "\\par}\\smallskip"


Sections = Sequence[tuple[str, Sequence[TextTable]]]


def markdown_document(sections: Sections) -> str:
    return "# BONES report\n\n" + _joined(sections, lambda title: f"## {markdown_text(title)}\n", markdown)


def latex_document(sections: Sections) -> str:
    body = _joined(sections, lambda title: rf"\section*{{\raggedright {latex_text(title)}}}" + "\n", latex)
    return f"{_PREAMBLE}{body}\\end{{document}}\n"


def _joined(sections: Sections, heading: Callable[[str], str], render: Callable[[TextTable], str]) -> str:
    return "\n".join(part for title, tables in sections for part in (heading(title), *map(render, tables)))


def csv(table: pd.DataFrame) -> str:
    """Returns CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    return str(table.astype(object).map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n"))
