"""The self-correction report, and the CSV files that go with it."""

from trajprobe.analysis.report.files import write_report

__all__ = ["write_report"]
