# C-LaV's ablation that denoises the BEV with a U-Net.
model:
  init_args:
    denoiser: {kind: unet}
