# The paper's networks: Cylinder3D at width 32, ResNet34, and a sequence branch of PTv3's size.
# Their sizes are the defaults in config.py.
fusion: {scales: 4}
train: {epochs: 36, batch_size: 2, workers: 4}
