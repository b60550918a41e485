"""Sphinx settings. Build the site with ``make docs``."""

project = "pymc_mogp"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "tables"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"

autodoc_member_order = "bysource"
autodoc_typehints = "none"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
napoleon_use_ivar = True
nb_execution_mode = "off"
