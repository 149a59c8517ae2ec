"""CPU filters. Each one reduces the training rows to a few candidates for each query."""
