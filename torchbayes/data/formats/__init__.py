"""A file of each format -> its cells, or its sound."""
