"""Builds and scores folders of labelled pairs."""
