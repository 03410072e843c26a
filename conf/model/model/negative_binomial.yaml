_target_: torchbayes.changepoint.NegativeBinomial
dispersion: 1.0
exposure: null
