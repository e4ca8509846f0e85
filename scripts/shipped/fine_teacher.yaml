# The second LiDAR teacher. Its finer grid makes it err in other places than the first.
teachers: none
student: {widths: [48, 64, 96, 128, 192], depth: 2, grid: {size: [641, 481, 81]}}
augmentation:
  crop_degrees: 120
  mix: 0.5
  paste: 12
  scale: 0.1
  distort: true
  other_sensors: 0.1
  simulated_scans: 32
train: {minutes: 3.5, batch_size: 6, learning_rate: 0.006, workers: 6, seed: 1}
