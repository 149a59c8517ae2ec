"""Printing of Markdown tables."""


def print_header(*titles, align_right=False):
    """Start a table. With `align_right`, every column except the first is right-aligned."""
    print()
    print_row(*titles)
    alignment = "--:" if align_right else "---"
    print("|---|" + f"{alignment}|" * (len(titles) - 1))


def print_row(*values):
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def format_milliseconds(seconds):
    milliseconds = seconds * 1e3
    return f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.2g}"
