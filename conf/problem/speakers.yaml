# @package _global_
defaults:
  - /data: series
  - /model: changepoint
  - _self_

problem:
  _target_: torchbayes.studies.speakers.run
  coefficients: 13
  window: null         # the first width in frames of 10 ms; null is four times model.min_size
  truth: null          # the true changes in data.path, as a list of seconds
  tolerance: 0.25      # seconds within which a found change counts
  penalties: [1.0, 1.5, 2.0, 3.0, 4.0]  # tried on the second recording

data:
  bundled: hello
