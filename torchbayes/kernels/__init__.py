"""Loops that scatter or branch, in torch."""
