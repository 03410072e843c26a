# @package _global_
defaults:
  - /data: timed
  - _self_

problem:
  _target_: torchbayes.problems.monitor.run
  state: null     # the file that keeps what has been told
  odds: 100       # to 1, from which a change is told. They are high, since it looks every night
  news_status: 0  # the exit status if there is news, such as 3
  period: auto    # of the season: a number of steps, day, week, month, year, a list, or null for none
