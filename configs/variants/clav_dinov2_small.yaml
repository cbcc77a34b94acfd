# C-LaV's ablation with DINOv2-S.
model:
  init_args:
    encoder: {size: small}
