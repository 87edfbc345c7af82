mm_fp32:
  op: mm
  dtype: fp32
