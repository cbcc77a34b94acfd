# VGGT-MPR on the LiDAR's bare returns.
model:
  init_args:
    network: {densify: false}
