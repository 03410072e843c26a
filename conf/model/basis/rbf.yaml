_target_: torchbayes.RBFBasis
size: 30
width: 3.0
