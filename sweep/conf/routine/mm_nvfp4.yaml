mm_nvfp4:
  op: mm
  dtype: nvfp4
