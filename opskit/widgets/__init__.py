"""Explorers: ipywidgets over the plots. Analysis computes, plots draw, and these connect."""
