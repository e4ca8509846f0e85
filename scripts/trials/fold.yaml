# Three training sequences, left out to be scored on.
train: {validate_on: [0, 5, 6]}
