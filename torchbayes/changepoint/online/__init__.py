"""Changepoints in a stream, one row at a time."""
