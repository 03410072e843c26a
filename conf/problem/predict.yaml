# @package _global_
defaults:
  - /data: rows
  - _self_

model_path: null  # the model.safetensors of an earlier run

problem:
  _target_: torchbayes.problems.predict.run
  model_path: ${model_path}
  reasons: false   # whether to add each row's three strongest reasons
  threshold: null  # null takes the model's own
  positive: null
  costs: null      # of a false alarm and of a miss, such as [1,20], from which the threshold follows
