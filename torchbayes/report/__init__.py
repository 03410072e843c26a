"""A result -> the terminal summary, results.json, CSV files and report.html."""
