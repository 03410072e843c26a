# @package _global_
defaults:
  - /data: timed
  - _self_

problem:
  _target_: torchbayes.problems.forecast.run
  horizon: 12     # rows to come
  level: 0.95     # that each interval holds
  period: auto    # of the season: a number of steps, day, week, month, year, a list, or null for none
  backtest: true  # whether to try it on the series' own past, which takes three more fits
