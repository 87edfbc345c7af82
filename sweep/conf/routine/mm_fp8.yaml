mm_fp8:
  op: mm
  dtype: fp8
