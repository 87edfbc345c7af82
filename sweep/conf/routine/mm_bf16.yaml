mm_bf16:
  op: mm
  dtype: bf16
