"""The steps of the problems that learn from a table, or predict for one."""
