# @package _global_
defaults:
  - /data: table
  - /model: naive_bayes
  - _self_

problem:
  _target_: torchbayes.problems.classify.run
  select_features: false  # predict from only the columns whose Bayes factor is above 1
  threshold: null  # answer problem.positive from this probability on; null answers the likeliest class
  positive: null   # the class that you look for; null is "yes", or the rarest
  costs: null      # of a false alarm and of a miss, such as [1,20], from which the threshold follows
