# The shipped student's last round, as changes to `laptop`. docs/results.md has the commands.
# Its teachers speak through the labels of sequence 30, so none takes part in the run.
teachers: none
augmentation:
  crop_degrees: 60
  mix: 0.5
  paste: 6
  survey_scans: 256
  scale: 0.1
  distort: true
  other_sensors: 0.45
  simulated_scans: 128
  simulated_share: 0.1
train:
  steps: 26000
  learning_rate: 0.004
  weight_decay: 0.05
  cached_scans: 256
  sequences: [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 30, 31, 32]
