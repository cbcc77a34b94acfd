model:
  class_path: placerec.methods.scan_context_module.ScanContext
data:
  class_path: datamodules.nclt.NcltDataModule
