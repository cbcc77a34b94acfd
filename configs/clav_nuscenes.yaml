# C-LaV on LCPR's split of nuScenes, in simulated weather. The paper has no figures for it.
model:
  class_path: placerec.methods.clav.Clav
data:
  class_path: datamodules.nuscenes.NuScenesDataModule
  init_args:
    weather: {rain: heavy, fog: moderate, snow: heavy}
    sampling: {places: 64, positives: 3}
trainer:
  max_epochs: 100
