_target_: torchbayes.RBFLearner
beta: auto
seed: ${seed}
