# The shipped student, as changes to `laptop`: a long run on scans that are varied far more.
# It has no teachers, because on 40 scans they cost more time than they give back.
teachers: none
augmentation: {mix: 0.5, paste: 8, scale: 0.1, distort: true, other_sensors: 0.35}
train: {steps: 16000}
