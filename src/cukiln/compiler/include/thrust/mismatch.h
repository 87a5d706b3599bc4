#ifdef __CUKILN_IN_THRUST
#include_next <thrust/mismatch.h>
#else
#define __CUKILN_IN_THRUST <thrust/mismatch.h>
#include <cukiln/thrust.h>
#endif
