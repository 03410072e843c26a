# @package model
# Left to the problem, which looks at the data.
basis: null
