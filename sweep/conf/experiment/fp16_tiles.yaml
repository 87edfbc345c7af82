# @package _global_
# Our kernels' tile and warp layouts in fp16, against CUTLASS and cuBLAS. `sweep trials` lists each one.
defaults:
  - override /routine: mm_fp16
  - override /shapes: square

backend: [torch, cutlass, triton]
configs:
  triton:
    kernel: [few, many]
    block_m: [64, 128, 256]
    block_n: [64, 128, 256]
    block_k: 64
    warps: [4, 8]
    stages: [3, 4]
    split_k: 1
