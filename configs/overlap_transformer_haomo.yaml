# The official 32-beam network: train on 1-1 and 1-2, and query both with 1-3.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {values: metres}
    network: {encoder: haomo}
data:
  class_path: datamodules.haomo.HaomoDataModule
trainer:
  max_epochs: 100
