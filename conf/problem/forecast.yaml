# @package _global_
defaults:
  - /data: timed
  - _self_

problem:
  _target_: torchbayes.problems.forecast.run
  horizon: 12       # rows to come
  level: 0.95       # that each interval holds
  period: auto      # of the season: a number of steps, day, week, month, year, a list, or null for none
  backtest: true    # whether to try it on the series' own past, which takes three more fits
  quantiles: []     # more columns of forecast.csv, such as [0.1,0.5,0.9]
  bounds: null      # the least and the most that a value can be, such as [0,100] or [0,null]; null goes by the past
  totals: false     # with data.by: whether to add the sum at each level of those columns, and of all
  pretrained: null  # a Chronos model to average with, by name or folder, such as amazon/chronos-2
