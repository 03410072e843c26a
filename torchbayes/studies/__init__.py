"""The seven studies: each a lesson, worded from the numbers of its run."""
