"""Parsers from text to values, shared by the file readers and by tables in memory."""
