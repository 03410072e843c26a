# How to read a file. A setting that is null is found by looking.
_target_: torchbayes.data.source.DataSource
path: null
bundled: null    # in place of a path: nursery, spambase, banana, motorcycle, nile, drivers, birthwt, hello or sentences
header: null     # whether the first row names the columns
sheet: null      # of a workbook
variable: null   # the matrix to take from a .mat or .npz file
decimal: null    # point or comma
dayfirst: null   # whether 01/02/2024 is in February
yearfirst: null  # whether 21-03-01 is in 2021
encoding: null   # such as cp1250 or shift_jis; null takes a UTF or Windows-1252
missing: []      # further spellings of a missing cell
categories: []   # columns to keep exactly as written
numbers: []      # columns to read as numbers or dates, though they look like codes or are stored as text
tidy: true       # whether to leave out titles, comments, blank rows, totals and row labels
