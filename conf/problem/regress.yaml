# @package _global_
defaults:
  - /data: table
  - /model: regression
  - _self_

problem:
  _target_: torchbayes.problems.regress.run
