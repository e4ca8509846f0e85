# The shipped student's first round, as changes to `laptop`. docs/results.md has the commands.
teachers: none
augmentation:
  mix: 0.5
  paste: 6
  survey_scans: 256
  scale: 0.1
  distort: true
  other_sensors: 0.45
  simulated_scans: 64
train:
  steps: 16000
  learning_rate: 0.005
  cached_scans: 256
  sequences: [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 30, 31, 32]
