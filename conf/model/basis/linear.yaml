_target_: torchbayes.LinearBasis
