#ifdef __CUKILN_IN_THRUST
#include_next <thrust/transform_reduce.h>
#else
#define __CUKILN_IN_THRUST <thrust/transform_reduce.h>
#include <cukiln/thrust.h>
#endif
