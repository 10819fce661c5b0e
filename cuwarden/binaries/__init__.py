"""Bytes to images: wheels, archives, host files, fatbins, cubins and Triton metadata."""
