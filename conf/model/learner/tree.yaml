_target_: torchbayes.TreeLearner
depth: 6
bins: 255
monotone: null  # {column:1} for a prediction that only rises with it, or -1
