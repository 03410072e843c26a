# @package _global_
defaults:
  - /data: table
  - /model: naive_bayes
  - _self_

problem:
  _target_: torchbayes.problems.classify.run
  select_features: false  # predict from only the columns whose Bayes factor is above 1
