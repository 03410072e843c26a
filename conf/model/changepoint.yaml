_target_: torchbayes.ChangepointScorer
covariance: full
criterion: bic
penalty: 1.0
min_size: null
