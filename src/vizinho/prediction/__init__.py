"""From neighbours to predictions: targets, neighbour weights, the vote, imputation and outlier factors."""
