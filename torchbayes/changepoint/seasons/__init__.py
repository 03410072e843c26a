"""Cycles in one channel: whether there are any, their periods, and their shapes."""
