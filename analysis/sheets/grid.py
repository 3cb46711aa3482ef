"""From a file to rows of cells, each with its line number."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

MAX_BYTES = 50_000_000
DELIMITERS = ",;\t"
OPEN_QUOTE = "a quotation mark is left open, and takes in the rows below it; close or remove it"
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"}
_SAVE = 'save it as "CSV UTF-8"'

Line = tuple[int, list[str]]


def text_of(path: Path) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError(f"this is a workbook; {_SAVE}")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_BYTES // 10**6} MB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"this is not UTF-8 text; {_SAVE}") from error
    if "\0" in text:
        raise ValueError(f"this is not UTF-8 text; {_SAVE}")
    return text.replace("\xa0", " ")


def delimiters(text: str) -> str:
    """The one that Excel's `sep=` line names, or else all that are worth trying."""
    return named[1] if (named := re.match(r'"?sep=([^\w"\r\n])', text, re.IGNORECASE)) else DELIMITERS


def lines(text: str, delimiter: str) -> Iterator[Line]:
    """The rows that are not empty, each with the line on which it begins."""
    reader, number = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number}: a cell is too long, or {OPEN_QUOTE}") from error
