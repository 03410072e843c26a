defaults:
  - rows
  - _self_

target: null         # the column to predict, by name or position; null is the last
columns: null        # the columns to predict from; null is all
ignore: []
test_path: null      # a second file, to test on
split: auto          # auto follows a column "split" of train and test if there is one; random; or last
time: null           # the column of times, if the model will meet later rows; for split=last, null is the first of dates
group: null          # the column of subjects, if the model will meet new ones; null looks for repeats, and false does not
weight: null         # the column that says how many rows each stands for
exposure: null       # the column to which a count or an amount is proportional
test_fraction: null  # the share of rows held out, or 0; null is 0.25, or a bundled set's customary split
seed: ${seed}
