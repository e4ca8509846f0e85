classes:
- name: car
  raw_ids: [10, 252]
  colour: '#6496f5'
  thing: true
- name: bicycle
  raw_ids: [11]
  colour: '#64e6f5'
  thing: true
- name: motorcycle
  raw_ids: [15]
  colour: '#1e3c96'
  thing: true
- name: truck
  raw_ids: [18, 258]
  colour: '#501eb4'
  thing: true
- name: other-vehicle
  raw_ids: [20, 13, 16, 256, 257, 259]
  colour: '#0000ff'
  thing: true
- name: person
  raw_ids: [30, 254]
  colour: '#ff1e1e'
  thing: true
- name: bicyclist
  raw_ids: [31, 253]
  colour: '#ff28c8'
  thing: true
- name: motorcyclist
  raw_ids: [32, 255]
  colour: '#961e5a'
  thing: true
- name: road
  raw_ids: [40, 60]
  colour: '#ff00ff'
  thing: false
- name: parking
  raw_ids: [44]
  colour: '#ff96ff'
  thing: false
- name: sidewalk
  raw_ids: [48]
  colour: '#4b004b'
  thing: false
- name: other-ground
  raw_ids: [49]
  colour: '#af004b'
  thing: false
- name: building
  raw_ids: [50]
  colour: '#ffc800'
  thing: false
- name: fence
  raw_ids: [51]
  colour: '#ff7832'
  thing: false
- name: vegetation
  raw_ids: [70]
  colour: '#00af00'
  thing: false
- name: trunk
  raw_ids: [71]
  colour: '#873c00'
  thing: false
- name: terrain
  raw_ids: [72]
  colour: '#96f050'
  thing: false
- name: pole
  raw_ids: [80]
  colour: '#fff096'
  thing: false
- name: traffic-sign
  raw_ids: [81]
  colour: '#ff0000'
  thing: false
preparation: {sensor_height: 1.73, ground_radius: 24.0}
student:
  grid:
    lo: [0.0, -3.141592653589793, -5.0]
    hi: [80.0, 3.141592653589793, 5.0]
    size: [321, 241, 41]
  features: statistics
  blocks: residual
  widths: [4, 4]
  depth: 1
teachers: none
image:
  pretrained: false
  widths: [8, 16, 16, 16]
  depths: [1, 1, 1, 1]
  weights: null
  frozen: false
  stem_stride: 2
  decoder_width: 16
  crop: [128, 320]
sequence:
  grid_size: 0.2
  patch_size: 64
  pooling: dynamic
  widths: [16, 16, 32]
  depths: [1, 1, 1]
  decoder_widths: [16, 16]
  decoder_depths: [1, 1]
  head_width: 16
  stem_kernel: 3
  drop_path: 0.0
fusion: {width: 16, heads: 1, patch_size: 64, scales: 1, shortcut: false, max_scans: 1,
  max_points: 2048}
loss: {lambda_v: 1.0, lambda_r: 0.25, lambda_s: 0.25, lambda_fused: 0.25, alpha: 0.05,
  temperature: 1.0, kl: forward, distill_fused: true, lovasz: 1.0, class_weight_power: 0.3333333333333333}
augmentation: {crop_degrees: 90.0, mix: 0.5, paste: 0, simulated_scans: 0, simulated_share: 0.0,
  distort: false, other_sensors: 0.0, scale: 0.05, intensity: 0.1, drop: 0.2}
train: {steps: 3, minutes: null, epochs: 36.0, batch_size: 1, accumulate: 1, optimizer: muon,
  learning_rate: 0.015, weight_decay: 0.01, warmup: 0.04, average: 0.05, workers: 0,
  seed: 0, sequences: null, init: null, save_minutes: 5.0, max_skips: 10}
