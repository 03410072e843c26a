_target_: torchbayes.StumpLearner
bins: 255
discrete: false
