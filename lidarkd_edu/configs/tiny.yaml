# For tests, lessons and the demo: seconds on a CPU, and nothing to download.
student:
  grid: {lo: [0, -3.141592653589793, -5], hi: [80, 3.141592653589793, 5], size: [321, 241, 41]}
  features: statistics
  blocks: residual
  widths: [24, 32, 48]
image:
  pretrained: false
  widths: [8, 16, 16, 16]
  depths: [1, 1, 1, 1]
  stem_stride: 2
  decoder_width: 16
  crop: [128, 320]
sequence:
  grid_size: 0.2
  patch_size: 64
  widths: [16, 16, 32]
  depths: [1, 1, 1]
  decoder_widths: [16, 16]
  decoder_depths: [1, 1]
  stem_kernel: 3
  drop_path: 0
fusion: {width: 16, heads: 1, patch_size: 64, max_scans: 1, max_points: 2048}
loss: {lambda_r: 0.25, lambda_s: 0.25, lambda_fused: 0.25}
augmentation: {crop_degrees: 90, mix: 0.5}
train: {steps: 300, batch_size: 2, optimizer: muon, learning_rate: 0.015}
