_target_: torchbayes.NaiveBayes
likelihood: auto
prior: evidence
class_prior: null
estimate: predictive
structure: independent  # or tree
