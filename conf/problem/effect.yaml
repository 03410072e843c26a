# @package _global_
defaults:
  - /data: timed
  - _self_

problem:
  _target_: torchbayes.problems.effect.run
  start: null     # the date or the row from which the action could have had an effect
  stop: null      # the last date of a campaign, or the row after it. null is the end of the series
  treated: null   # with data.by, the series that was acted on, or a list of them. All others are the controls
  level: 0.95     # that each interval holds
  period: auto    # of the season: a number of steps, day, week, month, year, a list, or null for none
