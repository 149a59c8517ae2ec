"""Distances learned from the training rows (feature weights, embeddings, PCA), and prototype selection."""
