bmm_fp8:
  op: bmm
  dtype: fp8
