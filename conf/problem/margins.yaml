# @package _global_
defaults:
  - /data: table
  - _self_

problem:
  _target_: torchbayes.studies.margins.run
  beta: 4.0
  wide_beta: 0.5
  rho: [0.01, 0.1, 0.5]
  outliers: 8  # labels flipped to compare the two losses' weights
  points: 10   # rows that get every labelling
  separation: 2.5  # of two simulated clouds, in standard deviations of each column

data:
  bundled: banana

model:
  _target_: torchbayes.Booster
  loss: logistic
  rounds: 100
