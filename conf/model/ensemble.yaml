_target_: torchbayes.Ensemble
task: auto  # or classify, regress
seed: ${seed}
monotone: null    # {column:1} for a prediction that only rises with it, or -1
keep_rows: false  # true lets the kernel stand on the training rows, which the saved model then holds
