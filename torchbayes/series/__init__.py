"""One structural model of a series."""
