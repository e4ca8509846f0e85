"""Teachers for scans with few labels: a camera head that is fitted first, or the student."""
