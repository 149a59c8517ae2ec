"""Reading and writing of tabular files, and the container format of saved models."""
