"""Plotly figures. They draw what analysis computes."""
