defaults:
  - basis: auto
  - _self_

_target_: torchbayes.BasisRegression
alpha: evidence
noise_variance: evidence
intercept: auto
likelihood: null  # gaussian, lognormal, negative_binomial, tweedie or auto; null is gaussian if a fixed basis is named, else auto
