"""From a run folder to tables and the report. Nothing here imports torch."""
