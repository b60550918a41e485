"""Small tensor graphs as straight-line machine code, with their derivatives."""
