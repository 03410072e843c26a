defaults:
  - file
  - _self_

target: null    # the column to explain, by name or position; null is the last
columns: null   # the columns to compare; null is all
ignore: []
group: null     # the column of subjects; null looks for repeats, and false does not
weight: null    # the column that says how many rows each stands for
exposure: null  # the column to which a count is proportional, or that holds its trials
event: null     # makes the target a time to an event: the column that is 0 where that time is censored
seed: ${seed}
