"""The steps of the problems that search a series or a recording."""
