# Gives the CUDA worker this machine's devices, for `verify.gpu` and `native`. Compiling needs none.
services:
  worker-cuda:
    devices: [nvidia.com/gpu=all]
