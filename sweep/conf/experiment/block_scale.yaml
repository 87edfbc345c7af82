# @package _global_
# FP8 with block scales: every library and every instance of our kernels, with and without pre-shuffled weights.
defaults:
  - override /routine: mm_fp8_block
  - override /shapes: llama8b

tokens: [1, 4, 16, 64, 256, 1024, 4096]
backend: all
preshuffle: [false, true]
tuning:
  exhaustive: true
