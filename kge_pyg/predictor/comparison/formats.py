"""The table of a comparison as text: for a terminal, and in Markdown and LaTeX for a paper."""

import re
from collections.abc import Callable
from typing import Any

import polars as pl

_TITLES = {"mrr": "MRR", "mean_rank": "Mean rank", "hits": "Hits", "recall": "Recall", "ndcg": "NDCG"}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def format_cells(table: pl.DataFrame, emphasize: Callable[[str], str] = str) -> list[list[str]]:
    """Return the header and the rows, with `emphasize` applied to the best mean of each metric."""
    metric_names = [name.removesuffix("_sd") for name in table.columns if name.endswith("_sd")]
    titles = [re.sub("^[a-z_]+", lambda match: _TITLES[match[0]], name) for name in metric_names]
    rows = [["Model", *titles, "MRR difference [95% interval]", "Seconds"]]
    for row in table.iter_rows(named=True):
        cells = [_format_metric(table, row, name, emphasize) for name in metric_names]
        difference = "" if row["mrr_difference"] is None else f"{row['mrr_difference']:+.3f}"
        if row["difference_low"] is not None:
            difference += f" [{row['difference_low']:+.3f}, {row['difference_high']:+.3f}]"
        rows.append(
            [row["model"], *cells, difference, "" if row["seconds"] is None else f"{row['seconds']:.1f}"]
        )
    return rows


def format_markdown(table: pl.DataFrame, caption: str) -> str:
    """Return a pipe table, followed by the caption."""

    def escape_text(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~!]", r"\\\g<0>", " ".join(text.split()))

    header, *rows = format_cells(table, "**{}**".format)
    lines = [
        header,
        [":--", *["--:"] * (len(header) - 1)],
        *([escape_text(row[0]), *row[1:]] for row in rows),
    ]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\n{escape_text(caption)}\n"


def format_latex(table: pl.DataFrame, caption: str) -> str:
    """Return a `table` environment, which needs the packages booktabs and graphicx."""

    def escape_text(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX_ESCAPES)

    def convert_numbers(cell: str) -> str:
        return re.sub("[-+±]", lambda match: r"$\pm$" if match[0] == "±" else f"${match[0]}$", cell)

    header, *rows = format_cells(table, r"\textbf{{{}}}".format)
    lines = [
        map(escape_text, header),
        *([escape_text(row[0]), *map(convert_numbers, row[1:])] for row in rows),
    ]
    header_line, *row_lines = (" & ".join(cells) + r" \\" for cells in lines)
    model_count = table["seeds"].count()
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            rf"\caption{{{escape_text(caption)}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            *(r"\toprule", header_line, r"\midrule"),
            *(*row_lines[:model_count], r"\midrule", *row_lines[model_count:], r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )


def _format_metric(
    table: pl.DataFrame, row: dict[str, Any], name: str, emphasize: Callable[[str], str]
) -> str:
    if row[name] is None:
        return ""
    digits, best = (1, table[name].min()) if name == "mean_rank" else (3, table[name].max())
    mean, deviation = f"{row[name]:.{digits}f}", row[f"{name}_sd"]
    text = emphasize(mean) if mean == format(best, f".{digits}f") else mean
    return text if deviation is None else f"{text} ± {deviation:.{digits}f}"
