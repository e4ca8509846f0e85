# The paper's networks: Cylinder3D at width 32, ResNet34, and a sequence branch of PTv3's size.
# Their sizes are the defaults in config.py.
fusion: {scales: 4, shortcut: true}
loss: {lambda_coarse: 0.25, lambda_r: 0.25, lambda_s: 0.25, lambda_fused: 0.25}
train:
  epochs: 36
  batch_size: 2
  workers: 4
  sync_norms: false
  rate_scans: 2
  encoder_rate: 0.1
  attention_rate: 0.1
