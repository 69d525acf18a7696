"""Sphinx's settings. build.py copies this file beside the pages."""

import separatrix

project, release = "separatrix", separatrix.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["examples"]
default_role = "py:obj"  # A name in backticks links to its entry, if it has one.
myst_heading_anchors = 3
smartquotes = False  # It would turn the dashes of a flag into one.

autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_member_order = "groupwise"
maximum_signature_line_length = 1000
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "show_signature": False,
}

html_theme, html_title = "furo", "separatrix"
html_show_copyright = html_show_sphinx = html_copy_source = False
html_static_path, html_css_files = ["static"], ["site.css"]
copybutton_exclude = ".linenos, .gp, .go"
