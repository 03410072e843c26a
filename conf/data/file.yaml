# How to read a file. A setting that is null is found by looking.
_target_: torchbayes.data.source.DataSource
path: null       # null takes a study's bundled set
header: null     # whether the first row names the columns
sheet: null      # of a workbook
variable: null   # the matrix to take from a .mat or .npz file
decimal: null    # point or comma
dayfirst: null   # whether 01/02/2024 is in February
missing: []      # further spellings of a missing cell
categories: []   # columns to keep as text
