// In place of cuda/kernels.cu. No card opens in such a build, so nothing loads it.
extern "C" const unsigned long long treadle_picture_kernels[1] = {};  // NOLINT(modernize-avoid-c-arrays)
