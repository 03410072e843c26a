# @package _global_
defaults:
  - /data: series
  - /model: changepoint
  - _self_

problem:
  _target_: torchbayes.problems.segment.run
  method: exact         # or window
  n_changepoints: null  # the best of exactly this many
  window: null          # the first width, in rows, for method=window
