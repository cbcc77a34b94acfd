# A flow that starts from the noisy latent, not from Gaussian noise.
model:
  init_args:
    denoiser: {kind: bridge}
