# @package _global_
# Decoding on one GPU and split over eight.
defaults:
  - override /routine: mm_bf16
  - override /shapes: [llama8b, llama70b]

tokens: [1, 2, 4, 8, 16]
tp: [1, 8]
