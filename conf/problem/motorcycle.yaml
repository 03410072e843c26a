# @package _global_
defaults:
  - /data: table
  - _self_

problem:
  _target_: torchbayes.studies.motorcycle.run
  max_order: 19
  drawn_orders: [0, 1, 3, 5, 19]
  rbf_sizes: [5, 10, 15, 20, 25, 30]
  drawn_rbf_sizes: [5, 10, 15]
  size: 100             # M of both MAP models
  log10_alphas: [-8, 0]
  alphas: 100           # points on that grid

data:
  bundled: motorcycle

model:
  _target_: torchbayes.BasisRegression
  alpha: 0.01
  noise_variance: 400.0
