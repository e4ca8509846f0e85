# The shipped student's LiDAR teacher, as changes to `laptop`. It is too slow for a laptop.
teachers: none
student: {widths: [64, 96, 128, 192, 256], depth: 2}
augmentation:
  crop_degrees: 90
  mix: 0.5
  paste: 8
  survey_scans: 256
  scale: 0.1
  distort: true
  other_sensors: 0.1
  simulated_scans: 16
train:
  minutes: 3
  batch_size: 8
  learning_rate: 0.006
  workers: 6
  cached_scans: 256
  sequences: [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 30, 31, 32]
