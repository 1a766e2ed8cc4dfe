"""Reports: built section by section in a notebook, then written as a page and sent as an email."""
