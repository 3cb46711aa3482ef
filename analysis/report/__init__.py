"""The self-correction report, and the CSV files that go with it."""

from trajprobe.analysis.report.files import update_report, write_report, write_tables

__all__ = ["update_report", "write_report", "write_tables"]
