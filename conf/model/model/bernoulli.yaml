_target_: torchbayes.changepoint.Bernoulli
