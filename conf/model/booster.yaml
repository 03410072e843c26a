defaults:
  - learner: rbf
  - _self_

_target_: torchbayes.Booster
loss: logistic
rounds: 100
shrinkage: 1.0
class_weight: null  # balanced, or {label:weight}
patience: null      # stop when a tenth of the training rows, held out, has not gained for so many rounds
seed: ${seed}
