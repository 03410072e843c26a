# @package _global_
defaults:
  - /data: columns
  - _self_

problem:
  _target_: torchbayes.problems.compare.run
  candidates: null            # such as {small: [age], large: [s(age), smoke*race]}; null weighs every subset
  keep: []                    # columns that are in every model
  treatment: null             # the column of an experiment's arms
  order: null                 # the levels that come first, such as {arm: [old], pain: [none, some, much]}
  likelihood: auto            # or exactly gaussian, bernoulli, binomial, poisson, negative_binomial, ordinal or cox
  prior: zellner-siow         # on the coefficients; or unit
  model_prior: beta-binomial  # on the subsets; or uniform
  level: 0.95                 # that each interval holds
