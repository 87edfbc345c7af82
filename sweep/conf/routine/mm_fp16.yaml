mm_fp16:
  op: mm
  dtype: fp16
