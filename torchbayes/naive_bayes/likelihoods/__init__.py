"""A group of columns for each kind of likelihood: its counts, its evidence and its predictions."""
