"""One reader for each kind of file. Those of scans return x, y, z and intensity, shape (N, 4)."""
