// Under NVRTC, CUTLASS declares enumerators with these names, which macros would wreck. So this is
// read again after CCCL, which defines them as macros.
#undef FP_NAN
#undef FP_INFINITE
#undef FP_ZERO
#undef FP_SUBNORMAL
#undef FP_NORMAL
#ifndef __CUKILN_FLOAT_CLASSES
#define __CUKILN_FLOAT_CLASSES
enum { FP_NAN, FP_INFINITE, FP_ZERO, FP_SUBNORMAL, FP_NORMAL };
#endif
