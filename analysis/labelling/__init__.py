"""The page on which people label clips."""
