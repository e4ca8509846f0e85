"""One reader for each kind of scan file. Each returns x, y, z and intensity, shape (N, 4)."""
