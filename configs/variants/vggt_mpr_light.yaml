# The light engine in VGGT's place: 90 MB of DINOv2-S under Apache-2.0. Its results are labelled as its own.
model:
  init_args:
    engine: {name: light}
