"""The three feature extractors of Fig. 1: voxels, image and sequence."""
