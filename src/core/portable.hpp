// Marks a function that the host and the kernels share.
#pragma once

#ifdef __CUDACC__
#define TREADLE_PORTABLE __host__ __device__ inline
#else
#define TREADLE_PORTABLE inline
#endif
