# @package _global_
# Each study's settings stand under its name: studies.spam.problem.r_plus=2
defaults:
  - nursery@_global_.studies.nursery
  - spam@_global_.studies.spam
  - bic@_global_.studies.bic
  - single_change@_global_.studies.single_change
  - speakers@_global_.studies.speakers
  - margins@_global_.studies.margins
  - motorcycle@_global_.studies.motorcycle
