"""Sphinx's settings. Build the manual with: sphinx-build -W docs docs/_build"""

project = "jbayes"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "literal"  # single backticks in a docstring are code, as in Markdown

html_theme = "furo"
html_title = project
html_show_copyright = False

myst_heading_anchors = 3  # so that a link to a heading is written as for a repository's viewer

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # each argument is described in words
autodoc_preserve_defaults = True
napoleon_use_ivar = True
