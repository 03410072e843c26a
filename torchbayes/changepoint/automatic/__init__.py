"""The choices that `find_changepoints` makes from the data."""
