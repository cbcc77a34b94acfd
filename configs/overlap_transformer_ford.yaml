# The published protocol is zero-shot: `test` this with the --ckpt_path of a KITTI run. `fit` trains on set 2.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {values: whole_metres}
    network: {encoder: kitti}
data:
  class_path: datamodules.ford.FordDataModule
trainer:
  max_epochs: 100
