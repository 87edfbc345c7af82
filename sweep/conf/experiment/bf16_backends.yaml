# @package _global_
# bf16 mm and bmm on every backend, with and without a bias and pdl, in each output type.
defaults:
  - override /routine: [mm_bf16, bmm_bf16]
  - override /shapes: llama8b

tokens: [1, 16, 256, 4096]
backend: all
bias: [false, true]
pdl: [false, true]
out_dtype: [bf16, fp16, fp32]
