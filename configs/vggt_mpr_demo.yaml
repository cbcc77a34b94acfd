# The light engine on simulated towns. It downloads DINOv2-S, and needs neither VGGT nor MobileSAM.
model:
  class_path: placerec.methods.vggt_mpr.VggtMpr
  init_args:
    images: {cameras: [image_2], height: 112, width: 224}
    engine: {name: light}
    network: {width: 64, clusters: 16}
    reranking: {segmenter: lidar, keypoints: 128}
    optimization: {learning_rate: 0.002}
    margin: 0.9
data:
  class_path: datamodules.camera_demo.CameraDemoDataModule
  init_args:
    sampling: {places: 24, positives: 2, batches_per_epoch: 450}
    batch_size: 64
trainer:
  max_epochs: 2
