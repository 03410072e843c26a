defaults:
  - rows
  - _self_

target: null         # the column to predict, by name or position; null is the last
columns: null        # the columns to predict from; null is all
ignore: []
test_path: null      # a second file, to test on
split: auto          # auto follows a column "split" of train and test if there is one; random; or last
time: null           # for split=last, the column that orders the rows; null is the first of dates, or the file's order
test_fraction: null  # the share of rows held out, or 0; null is 0.25, or a bundled set's customary split
seed: ${seed}
