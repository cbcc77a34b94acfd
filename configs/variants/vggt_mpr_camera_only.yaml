# VGGT-MPR's descriptor from the images alone.
model:
  init_args:
    network: {modalities: camera}
    reranking: {candidates: 0}
