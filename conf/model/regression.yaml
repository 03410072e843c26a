defaults:
  - basis: auto
  - _self_

_target_: torchbayes.BasisRegression
alpha: evidence
noise_variance: evidence
intercept: auto
