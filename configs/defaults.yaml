# Every command reads this file first.
seed_everything: 0
evaluation:
  class_path: callbacks.retrieval.RetrievalEvaluation
trainer:
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  enable_model_summary: false
