# Trains the `paper` student far enough, on a CPU, to compare its labels in two precisions.
teachers: none
fusion: {scales: 1}
augmentation: {crop_degrees: 20, mix: 0}
train: {batch_size: 1, workers: 0, learning_rate: 0.001}
