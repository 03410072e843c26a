defaults:
  - learner: rbf
  - _self_

_target_: torchbayes.Booster
loss: null          # logistic or exponential for classes; squared, huber, poisson or gamma for a number; null looks at the target
rounds: auto        # or a number
shrinkage: null     # 1, or a small share if rounds is auto
class_weight: null  # balanced, or {label:weight}
patience: null      # stop when held-out rows have not gained for so many rounds
seed: ${seed}
