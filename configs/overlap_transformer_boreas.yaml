# Train in clear weather, test in rain and snow. The 128 beams are unevenly spaced, and would leave rows empty.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {max_height: 64}
data:
  class_path: datamodules.boreas.BoreasDataModule
trainer:
  max_epochs: 100
