# VGGT-MPR's first stage alone, which needs no MobileSAM.
model:
  init_args:
    reranking: {candidates: 0}
