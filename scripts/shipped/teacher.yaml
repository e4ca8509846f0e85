# A LiDAR teacher for the shipped student, as changes to `laptop`: far too slow for a laptop.
teachers: none
student: {widths: [64, 96, 128, 192, 256], depth: 2}
augmentation:
  crop_degrees: 120
  mix: 0.5
  paste: 12
  scale: 0.1
  distort: true
  other_sensors: 0.1
  simulated_scans: 32
train: {minutes: 3.5, batch_size: 6, learning_rate: 0.006, workers: 6}
