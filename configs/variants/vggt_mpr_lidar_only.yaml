# VGGT-MPR's descriptor from the returns in the cameras' view. No engine runs, and nothing is re-ranked.
model:
  init_args:
    network: {modalities: lidar}
