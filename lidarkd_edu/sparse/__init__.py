"""Sparse voxel grids in plain torch: neighbour tables, convolution, segment operations."""
