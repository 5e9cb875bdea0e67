"""Manuscript files: tables in CSV and Word, figures in SVG and PDF."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import docx
import pandas as pd
from docx.enum.section import WD_ORIENT
from docx.oxml import OxmlElement
from docx.shared import Inches, Pt

from lesionlab.reports.figures import RenderedFigure, replace_unprintable
from lesionlab.reports.page import format_estimate, format_number, format_p_value
from lesionlab.tables.writing import write_csv

TABLES_DIRECTORY, FIGURES_DIRECTORY = "tables", "figures"
MAX_PORTRAIT_COLUMNS = 5
HEADINGS = {"p_value": "P value", "p_holm": "Holm-adjusted P value"}
"""Other columns are headed by their capitalised name."""


@dataclass(frozen=True)
class Table:
    """A table of a manuscript."""

    caption: str
    values: pd.DataFrame
    """The contents of the CSV file."""
    cells: pd.DataFrame
    """The same as text, for Word and HTML."""
    note: str = ""

    @classmethod
    def from_estimates(
        cls, caption: str, values: pd.DataFrame, note: str = "", metric_names: Mapping[str, str] | None = None
    ) -> Self:
        """Return a table whose `cells` join the columns `low` and `high` to the estimate that precedes them.

        `metric_names` replaces the keys in the column `metric`. The other parameters are the fields.
        """
        names, cells = list(values.columns), {}
        for name, next_name in zip(names, [*names[1:], ""], strict=True):
            heading, column = HEADINGS.get(name, name.replace("_", " ").capitalize()), values[name]
            if next_name == "low":
                estimates = values[[name, "low", "high"]].set_axis(["value", "low", "high"], axis=1)
                cells[f"{heading} (95% CI)"] = list(map(format_estimate, estimates.to_dict("records")))
            elif name in HEADINGS:
                cells[heading] = list(map(format_p_value, column))
            elif name == "metric":
                cells[heading] = [(metric_names or {}).get(key, key) for key in column]
            elif name not in ("low", "high"):
                spec = {"f": ".3f", "i": ","}.get(column.dtype.kind, "")
                cells[heading] = [format_number(value, spec) for value in column.tolist()]
        return cls(caption, values, pd.DataFrame(cells), note)


def write_manuscript_files(
    directory: Path, tables: Mapping[str, Table], figures: Mapping[str, RenderedFigure]
) -> None:
    """Write `tables` and `figures`, keyed by file stem, into their subdirectories of `directory`."""
    tables_directory, figures_directory = directory / TABLES_DIRECTORY, directory / FIGURES_DIRECTORY
    for subdirectory in (tables_directory, figures_directory):
        subdirectory.mkdir(parents=True, exist_ok=True)
    for stem, table in tables.items():
        write_csv(table.values, tables_directory / f"{stem}.csv")
        _write_word_table(table, tables_directory / f"{stem}.docx")
    for stem, figure in figures.items():
        (figures_directory / f"{stem}.svg").write_text(figure.svg, encoding="utf-8")
        (figures_directory / f"{stem}.pdf").write_bytes(figure.pdf)


def _write_word_table(table: Table, path: Path) -> None:
    document = docx.Document()
    properties, section = document.core_properties, document.sections[0]
    properties.author, properties.comments = "lesionlab", ""
    document.styles["Normal"].font.size = Pt(9)
    section.left_margin = section.right_margin = Inches(0.8)
    if len(table.cells.columns) > MAX_PORTRAIT_COLUMNS:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = Inches(11), Inches(8.5)
    document.add_paragraph().add_run(replace_unprintable(table.caption)).bold = True
    rows = [list(table.cells.columns), *table.cells.to_numpy().tolist()]
    word_table = document.add_table(len(rows), len(rows[0]), "Table Grid")
    for index, (word_row, texts) in enumerate(zip(word_table.rows, rows, strict=True)):
        for cell, text in zip(word_row.cells, texts, strict=True):
            run = cell.paragraphs[0].add_run(replace_unprintable(text))
            if index == 0:
                run.bold = True
    # python-docx has no property for a header row that repeats on each page.
    word_table.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    document.add_paragraph(replace_unprintable(table.note)).paragraph_format.space_before = Pt(6)
    document.save(str(path))
