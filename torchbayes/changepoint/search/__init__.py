"""Searches and sums over hypotheses. They know a model only by its `Scoring`."""
