bmm_fp16:
  op: bmm
  dtype: fp16
