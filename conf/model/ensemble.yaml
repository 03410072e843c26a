_target_: torchbayes.Ensemble
task: auto  # or classify, regress
seed: ${seed}
