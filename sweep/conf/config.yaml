# The keys and their defaults are in sweep/schema.py.
defaults:
  - schema
  - routine: null
  - shapes: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

# Hydra writes nothing of its own: the run folder holds the config and the log.
hydra:
  run:
    dir: .
  sweep:
    dir: ${scratch:}
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      Find the fastest GEMM backend for each shape, and prove that it is right.
      C[M,N] = A[M,K] @ B[K,N]: A is the activation, B the weight, M the token count.

      usage: sweep [KEY=VALUE ...] [-m] [--config-dir DIR] [--cfg job]
             sweep shapes [FILE] [KEY=VALUE ...]
             sweep report RUN... | compare OLD NEW | export RUN...
             sweep trials RUN SHAPE | backends

      Examples:
        sweep routine=bmm_bf16 shapes=llama8b
        sweep routine=mm dtype=[bf16,fp16] shapes=[llama8b,llama70b] tokens=[1,16] tp=2
        sweep routine=mm_bf16 mnk=[16x4096x4096] backend=[torch,./mine.py:matmul]
        sweep routine=mm_fp8_block shapes_from=Qwen/Qwen3-8B tokens=1..4096x2
        sweep +experiment=decode cluster.address=auto out=outputs/decode

      Config groups (routine and shapes take lists):

      $APP_CONFIG_GROUPS
      Keys (every axis takes one value or a list):

      ${key_help:}
