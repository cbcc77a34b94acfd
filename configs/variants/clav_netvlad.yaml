# C-LaV's ablation with NetVLAD in place of SALAD.
model:
  init_args:
    head: {kind: netvlad}
