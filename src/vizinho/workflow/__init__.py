"""`auto_fit`, `evaluate`, and the jobs that the commands run on files."""
