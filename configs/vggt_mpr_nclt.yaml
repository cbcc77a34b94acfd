# The Ladybug's five level cameras: train on 2012-01-08, and search it with frames of later dates.
model:
  class_path: placerec.methods.vggt_mpr.VggtMpr
  init_args:
    images:
      cameras: [Cam5, Cam1, Cam2, Cam3, Cam4]
      height: 518
data:
  class_path: datamodules.nclt.NcltDataModule
  init_args:
    labels: {radius: 9.0, negative_radius: 18.0, min_overlap: null}
    spacing: 1.0
    sampling: {places: 12, positives: 2}
    batch_size: 4
    num_workers: 3  # each keeps two batches of over 0.1 GB in shared memory
trainer:
  max_epochs: 20
