mm_fp4:
  op: mm
  dtype: fp4
  other_dtypes: [mxfp4, nvfp4]
  same_activation: true
