"""Tables as Markdown and as LaTeX. Names and rules stay text in both."""

import re

from trajprobe.analysis.display import Table

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    '"': "''",
    "→": r"$\to$",
    "′": "$'$",
    "×": r"$\times$",
    "≤": r"$\le$",
    "²": "$^2$",
    "σ": r"$\sigma$",
    "–": "--",
    "`": "'",
    "“": "``",
    "”": "''",
}
# An underscore within a word, and brackets around an interval, mean nothing to Markdown.
_MARKDOWN = re.compile(r"[\\`*<>|&~$!#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")


def markdown(tables: list[Table], notes: list[str]) -> str:
    return "\n\n".join([*map(_markdown, tables), *map(_in_markdown, notes)])


def latex(tables: list[Table], notes: list[str]) -> str:
    """The notes are printed under each table, since each may be used alone."""
    return "\n\n".join([r"% Needs \usepackage{booktabs,adjustbox}.", *(_latex(table, notes) for table in tables)])


def _markdown(table: Table) -> str:
    rows = [
        [_in_markdown(heading) for heading in (*table.stubs, *table.columns.values())],
        [":--"] * len(table.stubs) + ["--:"] * len(table.columns),
    ]
    for line, names in table.shown_names():
        texts = [_in_markdown(text) for text in (*names, *(" ".join(table.text(cell)) for cell in line.cells))]
        rows.append([f"*{text}*" if line.quoted and text else text for text in texts])
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"**{_in_markdown(table.title)}**", grid, *map(_in_markdown, table.notes)])


def _latex(table: Table, notes: list[str]) -> str:
    rows = [" & ".join(map(_in_latex, (*table.stubs, *table.columns.values()))) + r" \\", r"\midrule"]
    for index, (line, names) in enumerate(table.shown_names()):
        if index and len(names) > 1 and names[0]:
            rows.append(r"\addlinespace")
        cells = [_in_latex(name) for name in names]
        for figure, interval in map(table.text, line.cells):
            small = re.sub(r"-", "$-$", interval)
            cells.append(_in_latex(figure).replace("-", "$-$") if interval else _in_latex(figure))
            cells[-1] += rf" {{\scriptsize {small}}}" if interval else ""
        rows.append(" & ".join(rf"\textit{{{cell}}}" if line.quoted and cell else cell for cell in cells) + r" \\")
    title = re.sub("^Table 7", "Step-pair labels", table.title)  # LaTeX gives it a number of its own
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_in_latex(title)}.}}",
            r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.85\textheight}",
            rf"\begin{{tabular}}{{{'l' * len(table.stubs)}{'r' * len(table.columns)}}}",
            *(r"\toprule", *rows, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{adjustbox}"),
            rf"\par\smallskip\raggedright\footnotesize {_in_latex(' '.join([*notes, *table.notes]))}",
            r"\end{table}",
        ]
    )


def _in_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _in_latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))
