# @package _global_
defaults:
  - /data: table
  - /model: booster
  - _self_

problem:
  _target_: torchbayes.problems.boost.run
