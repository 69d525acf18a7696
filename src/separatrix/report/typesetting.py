"""A table in LaTeX, HTML and Markdown. Every cell is text, whatever signs it holds."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from separatrix.report.document import printable

# These need no package. In LaTeX's default font encoding, <, > and | would print as other signs.
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After \\ they would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "∞": r"$\infty$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
}
GREEK = re.compile(
    r"GREEK (?:SMALL LETTER (?!OMICRON|FINAL)(\w+)"
    r"|CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)
GREEK_LETTERS = range(ord("Α"), ord("ω") + 1)
MARKDOWN = re.compile(r"[\\`*_{}\[\]|~$^#!@]|:(?=//|\w+:)|(?<=www)\.")


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    is_inner: bool = False  # A level, under its column's heading.


def _latex_sign(sign: str) -> str:
    match = ord(sign) in GREEK_LETTERS and GREEK.fullmatch(unicodedata.name(sign, ""))
    if not match:
        return LATEX.get(sign, sign)
    name = match[1].lower() if match[1] else match[2].capitalize()
    return f"$\\{name.replace('amda', 'ambda')}$"


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_sign, printable(text))))


def _html(text: str) -> str:
    return escape(printable(text))


def _markdown(text: str) -> str:
    return escape(MARKDOWN.sub(r"\\\g<0>", printable(text)), quote=False)


@dataclass(frozen=True)
class PaperTable:
    headings: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str]

    def _lines(self, text: Callable[[str], str], indent: str) -> list[list[str]]:
        return [
            [indent * row.is_inner + text(row.cells[0]), *map(text, row.cells[1:])]
            for row in [Row(self.headings), *self.rows]
        ]

    def latex(self) -> str:
        head, *body = (" & ".join(cells) + r" \\" for cells in self._lines(_latex, r"\quad "))
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\begin{{tabular}}{{l{'r' * (len(self.headings) - 1)}}}",
            *(r"\hline", head, r"\hline", *body, r"\hline"),
            r"\end{tabular}",
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {_latex(' '.join(self.notes))}}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            rest = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in cells[1:])
            return f'<tr><{tag} style="text-align: left">{cells[0]}</{tag}>{rest}</tr>'

        head, *body = self._lines(_html, "&emsp;")
        notes = _html(" ".join(self.notes))
        lines = [
            '<table class="tex2jax_ignore mathjax_ignore" cellpadding="4">',
            f"<thead>{line(head, 'th')}</thead>",
            *("<tbody>", *(line(cells, "td") for cells in body), "</tbody>"),
            f'<tfoot><tr><td colspan="{len(head)}"><small>{notes}</small></td></tr></tfoot>',
            "</table>",
        ]
        # A fragment cannot declare its encoding.
        return "\n".join(lines).encode("ascii", "xmlcharrefreplace").decode() + "\n"

    def markdown(self) -> str:
        head, *body = self._lines(_markdown, "&emsp;")
        rule = [":--", *["--:"] * (len(head) - 1)]
        lines = [f"| {' | '.join(cells)} |" for cells in (head, rule, *body)]
        text = "\n".join([*lines, "", _markdown(" ".join(self.notes))]) + "\n"
        return text.replace("∞", "&infin;")  # Windows' usual encoding lacks it.


FORMATS: dict[str, Callable[[PaperTable], str]] = {
    ".tex": PaperTable.latex,
    ".html": PaperTable.html,
    ".md": PaperTable.markdown,
}
