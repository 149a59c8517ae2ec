"""`python -m vizinho`."""

from vizinho.cli import main

main()
