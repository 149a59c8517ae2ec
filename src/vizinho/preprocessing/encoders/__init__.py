"""One transformer class for each kind of column. Each encodes, decodes, saves and describes its own values.

To add a kind of column, subclass `ColumnEncoder`, or `MultiColumnTransformer` if it combines several columns, and
register the class in `vizinho.preprocessing.schema`.
"""
