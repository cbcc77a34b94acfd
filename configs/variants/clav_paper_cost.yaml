# C-LaV without our changes for speed and heading: 50 steps, on the BEV as it comes.
model:
  init_args:
    denoiser: {steps: 50}
    head: {views: 1}
    objective: {through_denoiser: false}
