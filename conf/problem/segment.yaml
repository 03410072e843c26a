# @package _global_
defaults:
  - /data: timed
  - /model/model: null  # for the scorer: poisson, negative_binomial, bernoulli or linear
  - _self_

problem:
  _target_: torchbayes.problems.segment.run
  method: auto          # auto tunes itself, unless a setting below asks for the scorer; or exact, binary, window
  period: auto          # of the season: a number of steps, day, week, month, year, a list, or null for none
  n_changepoints: null  # the best of exactly this many
  window: null          # the first width, in rows, for method=window
  truth: null           # the true changes, as a list of rows or dates or, for a recording, of seconds; or an RTTM file
  speakers: null        # how many people speak in a recording, if you know
  margin: null          # how near a found change must be to count; null is 5 rows or 0.5 seconds

model:
  _target_: torchbayes.ChangepointScorer
  covariance: null  # full, diagonal or shared
  criterion: null   # bic or evidence
  penalty: null
  min_size: null
