# LCPR's split: train and validate on BS, test on BS, SON and SQ.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
data:
  class_path: datamodules.nuscenes.NuScenesDataModule
trainer:
  max_epochs: 100
