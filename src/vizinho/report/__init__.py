"""All presentation: terminal text, notebook HTML, plots and the HTML report.

A result passes its numbers to this package as a summary (`summaries`). `evaluation_text` and `fit_text` format each
number once. `display` lays the text out for a terminal or a notebook, and `page` for the HTML report.

Only the plots and the page import Matplotlib.
"""
