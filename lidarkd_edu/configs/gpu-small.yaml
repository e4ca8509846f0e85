# For the full dataset on a small card: Cylinder3D at width 16, and reduced teachers.
student:
  widths: [16, 32, 64, 128, 256]
image: {stem_stride: 2}
sequence:
  grid_size: 0.1
  patch_size: 256
  widths: [32, 64, 128, 256]
  depths: [2, 2, 2, 2]
  decoder_widths: [32, 64, 128]
  decoder_depths: [1, 1, 1]
  drop_path: 0.1
fusion: {patch_size: 256, scales: 2, shortcut: true}
loss: {lambda_coarse: 0.25, lambda_r: 0.25, lambda_s: 0.25, lambda_fused: 0.25}
train:
  epochs: 36
  batch_size: 2
  workers: 4
  sync_norms: false
  rate_scans: 2
  encoder_rate: 0.1
  attention_rate: 0.1
