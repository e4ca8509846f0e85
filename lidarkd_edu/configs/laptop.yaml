# Real learning in 10 to 60 minutes on 2 cores: a shallow residual student, and many cheap steps.
student:
  grid: {lo: [0, -3.141592653589793, -5], hi: [80, 3.141592653589793, 5], size: [401, 361, 51]}
  features: statistics
  blocks: residual
  widths: [32, 48, 64, 96]
teachers: auto
image: {frozen: true, stem_stride: 2, decoder_width: 32}
sequence:
  grid_size: 0.2
  patch_size: 64
  widths: [16, 32, 48]
  depths: [1, 1, 1]
  decoder_widths: [32, 32]
  decoder_depths: [1, 1]
  stem_kernel: 3
  drop_path: 0
fusion: {width: 32, heads: 1, patch_size: 64, shortcut: true, max_scans: 2, max_points: 4096}
loss: {lambda_r: 0.25, lambda_s: 0.25, lambda_fused: 0.25, alpha: 0.5, temperature: 2}
augmentation: {crop_degrees: 45, mix: 0.25, paste: 4, simulated_scans: 16, simulated_share: 0.07}
train: {minutes: 10, batch_size: 3, optimizer: muon, learning_rate: 0.008, weight_decay: 0.1}
