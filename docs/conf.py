"""Sphinx configuration. The source directory is the repository's root, so that links work in a clone too."""

from vizinho import __version__

project = "vizinho"
release = __version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "examples/README.md"]
exclude_patterns = [".*", "docs/_build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"

myst_heading_anchors = 3
default_role = "literal"
napoleon_use_param = False  # Parameter types are prose, as in scikit-learn, and are not cross-references.
napoleon_use_ivar = True  # Otherwise a property that an Attributes section lists is documented twice.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, BaseException, ClassifierMixin, RegressorMixin",
    "exclude-members": "get_metadata_routing, set_fit_request, set_partial_fit_request, set_score_request, set_output",
}
