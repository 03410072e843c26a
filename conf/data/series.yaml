defaults:
  - file
  - _self_

time: null     # the column of dates, times or labels; null looks for one
columns: null  # the channels; null is all. If you list them, name the time too
ignore: []
