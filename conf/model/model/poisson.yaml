_target_: torchbayes.changepoint.Poisson
exposure: null  # the column that each count is in proportion to
