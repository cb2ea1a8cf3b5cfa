"""The merged cells of an .ods file, which the workbook library does not give."""

import re
import zipfile
from xml.parsers import expat

Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of its first cell, and of its last."""

SPANS_ROWS = re.compile(rb"rows-spanned=[\"'](?!1[\"'])")


def ods_merges(path: str, sheet: str) -> list[Merge]:
    """Find the merged cells that span several rows. Only the first column of each is given."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    merges: list[Merge] = []
    is_wanted, row, next_row, column = False, 0, 0, 0

    def visit(tag: str, attributes: dict[str, str]) -> None:
        nonlocal is_wanted, row, next_row, column
        if tag == "table:table":
            is_wanted, next_row = attributes.get("table:name") == sheet, 0
        elif tag == "table:table-row":
            row, column = next_row, 0
            next_row += int(attributes.get("table:number-rows-repeated", 1))
        elif is_wanted and tag in ("table:table-cell", "table:covered-table-cell"):
            if (span := int(attributes.get("table:number-rows-spanned", 1))) > 1:
                merges.append(((row, column), (row + span - 1, column)))
            column += int(attributes.get("table:number-columns-repeated", 1))

    if SPANS_ROWS.search(content):
        parser = expat.ParserCreate()
        parser.StartElementHandler = visit
        parser.Parse(content, True)
    return merges
