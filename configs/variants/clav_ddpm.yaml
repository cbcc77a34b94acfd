# C-LaV's ablation with a DDPM in place of the flow.
model:
  init_args:
    denoiser: {kind: ddpm, steps: 50}
    objective: {through_denoiser: false}
