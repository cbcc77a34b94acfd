# OverlapTransformer's ablation without the transformer module.
model:
  init_args:
    network: {transformer_blocks: 0}
