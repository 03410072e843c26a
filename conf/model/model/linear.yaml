_target_: torchbayes.changepoint.Linear
covariates: []  # columns that the others are regressed on
trend: false
lags: 0
