# @package _global_
defaults:
  - /data: table
  - _self_

problem:
  _target_: torchbayes.studies.bic.run
  features: 3  # the model takes the first few columns
  smallest: 20
  sizes: 16    # how many sizes, from the smallest to all rows

data:
  bundled: spambase

model:
  _target_: torchbayes.NaiveBayes
  likelihood: categorical
  prior: 1.0
