# @package _global_
defaults:
  - /data: table
  - _self_

problem:
  _target_: torchbayes.studies.spam.run
  r_plus: 1.0   # the prior is theta^r_plus (1 - theta)^r_minus, theta the chance that a word is present
  r_minus: 4.0

data:
  bundled: spambase

model:
  _target_: torchbayes.NaiveBayes
  likelihood: bernoulli
  class_prior: 1.0
  estimate: predictive
