_target_: torchbayes.NaiveBayes
likelihood: auto
prior: 1.0
class_prior: null
estimate: predictive
