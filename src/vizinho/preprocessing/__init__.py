"""Encoding of tables as float matrices, and their transformation to the points that are searched.

A *column* belongs to the input table, and a *feature* is a column of the encoded matrix ``X_encoded``. A `Schema`
maps columns to features with one transformer for each column. A `FeatureTransformer` maps features to points.
"""
