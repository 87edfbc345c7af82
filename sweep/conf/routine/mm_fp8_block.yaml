mm_fp8_block:
  op: mm
  dtype: fp8_block
