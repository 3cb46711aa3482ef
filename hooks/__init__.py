"""Watch a scheduler step. Nothing here knows about models, tasks or files."""
