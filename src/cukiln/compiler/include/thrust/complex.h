#ifdef __CUKILN_IN_THRUST
#include_next <thrust/complex.h>
#else
#define __CUKILN_IN_THRUST <thrust/complex.h>
#include <cukiln/thrust.h>
#endif
