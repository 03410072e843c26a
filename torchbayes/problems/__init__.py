"""One file for each Hydra problem: read, fit, and return a result."""
