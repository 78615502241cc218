"""What several ops share: order keys, the geometry of rows, and the kernels that put rows in order."""
