"""Readers that open each file format as a `RawTable`, before type inference."""
