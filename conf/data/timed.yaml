defaults:
  - series
  - _self_

by: null        # the columns that name the series, in a table of several
target: null    # the one column to model; null is all
every: null     # hour, day, week or month: count a log of events, and sum its amounts
absent: null    # zero or unknown: what a time without a row stands for; null is unknown, but asks if they look like zeros
covariates: []  # columns that the series depends on, such as a price, a kind of promotion, or controls: region_*
exposure: null  # the column to which it is proportional, such as visits: the model is then of the rate
holidays: null  # a country's code, such as US or DE-BY, or a list of dates
