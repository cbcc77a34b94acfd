model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
data:
  class_path: mulran.MulranDataModule
  init_args:
    spacing: 1.0
trainer:
  max_epochs: 20
