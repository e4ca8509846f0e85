"""From files on disk to batches: classes, scans, calibration, augmentation, simulation."""
