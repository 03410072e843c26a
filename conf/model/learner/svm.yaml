_target_: torchbayes.LinearSVMLearner
