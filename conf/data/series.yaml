defaults:
  - file
  - _self_

time: null     # the column that labels the rows; null looks for one
columns: null  # the channels; null is all
ignore: []
