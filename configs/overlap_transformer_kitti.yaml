# The official network and protocol: train on 03-09, validate on 02, test on 00.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {values: whole_metres}
    network: {encoder: kitti}
data:
  class_path: datamodules.kitti.KittiDataModule
trainer:
  max_epochs: 100
