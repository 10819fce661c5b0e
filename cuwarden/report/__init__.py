"""Renderers over frozen result objects. Nothing here analyses code."""
