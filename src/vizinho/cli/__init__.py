"""The command line: parses arguments, calls `vizinho.workflow` and prints the result."""

import gc

# The libraries allocate about a million objects that live until exit. Garbage collection among them, during
# import and again at exit, would take a fifth of a short command's time.
_GC_THRESHOLD = 2_000_000


def main() -> None:
    """Run the `vizinho` command."""
    from vizinho.cli.arguments import app

    gc.set_threshold(_GC_THRESHOLD)
    try:
        app(prog_name="vizinho", windows_expand_args=False)  # A column may be named "a*" or "%x%".
    finally:
        gc.freeze()
