_target_: torchbayes.PolynomialBasis
order: 3
