# The shipped student, as changes to `laptop`: a GPU run on the tree of scripts/shipped/label.py.
# Its teachers have spoken through that tree's labels, so none takes part in the run.
teachers: none
student: {widths: [32, 48, 64, 96, 128]}
augmentation:
  crop_degrees: 120
  mix: 0.5
  paste: 10
  survey_scans: 256
  scale: 0.1
  distort: true
  other_sensors: 0.45
  simulated_scans: 64
train:
  minutes: 6.5
  batch_size: 6
  learning_rate: 0.006
  weight_decay: 0.05
  workers: 7
  cached_scans: 256
  sequences: [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 30, 31, 32]
