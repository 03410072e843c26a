defaults:
  - series
  - _self_

by: null        # the columns that name the series, in a table of several
target: null    # the one column to model; null is all
every: null     # hour, day, week or month: count a log of events, and sum its amounts
covariates: []  # columns that the series depends on, such as a price or a control series
exposure: null  # the column to which it is proportional, such as visits: the model is then of the rate
holidays: null  # a country's code, such as US or DE-BY, or a list of dates
