"""Pair labels from a CSV file, as people type them in a spreadsheet."""

from trajprobe.analysis.sheets.reader import Sheet, read_sheet

__all__ = ["Sheet", "read_sheet"]
