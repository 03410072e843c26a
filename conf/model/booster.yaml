defaults:
  - learner: rbf
  - _self_

_target_: torchbayes.Booster
loss: logistic
rounds: 100
