# @package _global_
defaults:
  - /data: table
  - _self_

problem:
  _target_: torchbayes.studies.nursery.run
  repeats: 20  # further copies of the last attribute
  halves: 200  # random halves, to count how often ML finds the test half impossible

data:
  bundled: nursery
  test_fraction: 0.5

model:
  _target_: torchbayes.NaiveBayes
  likelihood: categorical
  prior: 2.0
  class_prior: null
