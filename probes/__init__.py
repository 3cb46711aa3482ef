"""Tasks, the run folder, and the stages that fill it: capture, decode and rate."""
