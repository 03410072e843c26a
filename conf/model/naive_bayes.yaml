_target_: torchbayes.NaiveBayes
likelihood: auto
prior: evidence
class_prior: null
estimate: predictive
structure: independent  # or tree
calibrate: true  # false gives the exact model, whose probabilities are often far too sure
