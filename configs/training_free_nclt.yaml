model:
  class_path: placerec.methods.training_free_module.TrainingFree
data:
  class_path: datamodules.nclt.NcltDataModule
