# SeqOT's and CVTNet's protocol: train on 2012-01-08, and search it with scans of later dates.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
data:
  class_path: datamodules.nclt.NcltDataModule
trainer:
  max_epochs: 100
