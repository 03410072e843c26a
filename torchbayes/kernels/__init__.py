"""Loops that scatter or branch. Each is written in torch, and has a compiled twin for the CPU."""
