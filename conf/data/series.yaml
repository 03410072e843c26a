_target_: torchbayes.data.source.DataSource
path: null      # delimited text, .mat or a recording; null takes a study's bundled set
time: null      # the column that labels the rows; null looks for one
header: null    # whether the first row names the columns; null tells by looking
variable: null  # the matrix to take from a .mat file that holds several
