# The left colour camera: train on 03-09, validate on 02, search 00 for loops. It cannot see a reverse revisit.
model:
  class_path: placerec.methods.vggt_mpr.VggtMpr
  init_args:
    images:
      cameras: [image_2]
      height: 154
data:
  class_path: datamodules.kitti.KittiDataModule
  init_args:
    labels: {radius: 9.0, negative_radius: 18.0, min_overlap: null}
    truth: {radius: 9.0, min_overlap: null}
    sampling: {places: 32, positives: 2}
trainer:
  max_epochs: 20
