# @package _global_
defaults:
  - /data: series
  - /model: changepoint
  - _self_

problem:
  _target_: torchbayes.studies.single_change.run

data:
  bundled: nile
