"""Finds English text in the source that is not a message id."""

import ast
import re

from i18n.catalogue import KEYWORDS

#: Functions whose string arguments are never displayed.
IGNORED_CALLS = {"check_saved", "compile", "filterwarnings", "strftime", "to_string", "contains", "getLogger"}
#: Two consecutive words, or a word next to a placeholder.
PHRASE = re.compile(r"[A-Za-z]{2,}[,:;.]? [a-z{]|\} [a-z]{2,}|^ [a-z]{2,}")


def find_untranslated_phrases(path):
    """Return the line number and text of each phrase in the module at `path` that gettext would not extract."""
    tree = ast.parse(path.read_text("utf-8"))
    return [(line_number, text) for line_number, text in iter_strings(tree) if PHRASE.search(text)]


def iter_strings(node):
    """Yield the line number and text of the strings under `node`, except docstrings, assertions and message ids."""
    match node:
        case ast.Expr(value=ast.Constant()) | ast.Assert():
            return
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in IGNORED_CALLS:
            return
        case ast.Call(func=ast.Name(id=name)) if name in KEYWORDS:
            children = [argument for argument in node.args if not isinstance(argument, ast.Constant)]
            children += node.keywords
        case ast.JoinedStr():
            segments = [value.value if isinstance(value, ast.Constant) else "{}" for value in node.values]
            yield node.lineno, "".join(segments)
            children = [value.value for value in node.values if isinstance(value, ast.FormattedValue)]
        case ast.Constant(value=str(text)):
            yield node.lineno, text
            return
        case _:
            children = ast.iter_child_nodes(node)
    for child in children:
        yield from iter_strings(child)
