"""Teachers for scans with few labels or none: a camera head that is fitted first, or the student."""
