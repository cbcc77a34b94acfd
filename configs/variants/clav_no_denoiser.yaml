# C-LaV's ablation without a denoiser.
model:
  init_args:
    denoiser: {kind: none}
