"""One table of values, written in each format by another library than the one that reads it."""

import csv
import io
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np

NAMES = ["size", "count", "colour", "day", "kind"]


def random_rows(seed, count=30):
    random = np.random.default_rng(seed)
    days = random.permutation(90)[:count].tolist()
    colours = random.choice(["rosé", "grün", "blue"], count).tolist()
    sizes, counts = random.normal(0, 5, count).round(3).tolist(), random.integers(9, size=count)
    sizes[0] = 0.5  # else all might have three decimals, which could as well be thousands
    rows = zip(sizes, counts.tolist(), colours, days, random.choice(["a", "b"], count), strict=True)
    return [[s, c or None, t, date(2024, 1, 1) + timedelta(d), str(k)] for s, c, t, d, k in rows]


def as_text(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def save_xlsx(path, sheets, merges=()):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for top, bottom, column in merges:
                sheet.merge_range(top, column, bottom, column, None)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


def save_xls(path, sheets, merges=()):
    import xlwt

    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="dd/mm/yy")
    for name, rows in sheets.items():
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        for top, bottom, column in merges:
            sheet.merge(top, bottom, column, column)
        for index, row in enumerate(rows):
            for column, value in enumerate(row):
                sheet.write(index, column, value, *[dated] * isinstance(value, date))
    book.save(path)


def save_ods(path, sheets, merges=()):
    from odf import opendocument, table, text

    book = opendocument.OpenDocumentSpreadsheet()
    spans = {(top, column): bottom - top + 1 for top, bottom, column in merges}
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := table.Table(name=name))
        for index, row in enumerate(rows):
            sheet.addElement(line := table.TableRow())
            for column, value in enumerate(row or [None]):
                kinds = {
                    str: {"valuetype": "string"},
                    date: {"valuetype": "date", "datevalue": str(value)},
                    type(None): {},
                }
                options = kinds.get(type(value), {"valuetype": "float", "value": value})
                span = spans.get((index, column), 1)
                line.addElement(cell := table.TableCell(numberrowsspanned=span, **options))
                cell.addElement(text.P(text="" if value is None else str(value)))
    book.save(path)


WORKBOOKS = {"xlsx": save_xlsx, "xls": save_xls, "ods": save_ods}


def save(suffix, rows, names=NAMES):
    path = Path(f"t.{suffix}")
    if suffix in WORKBOOKS:
        WORKBOOKS[suffix](str(path), {"Data": [names, *rows]})
    elif suffix == "parquet":
        import polars

        polars.DataFrame(rows, names, orient="row").write_parquet(path)
    elif suffix == "jsonl":
        records = (dict(zip(names, row, strict=True)) for row in rows)
        path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records))
    else:
        path.write_bytes(as_text([names, *rows]).encode())
    return path
