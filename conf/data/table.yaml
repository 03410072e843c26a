_target_: torchbayes.data.source.DataSource
path: null           # delimited text (also gzipped) or .mat; null takes a study's bundled set
target: null         # the column to predict, by name or position; null is the last
header: null         # whether the first row names the columns; null tells by looking
variable: null       # the matrix to take from a .mat file that holds several
dayfirst: null       # whether 01/02/2024 is in February, where the column does not show it
split: auto          # auto follows a column "split" of train and test if there is one; random never does
test_fraction: null  # the share of rows held out; null is 0.25, or a bundled set's customary split
seed: ${seed}
