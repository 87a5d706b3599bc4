#ifdef __CUKILN_IN_THRUST
#include_next <thrust/extrema.h>
#else
#define __CUKILN_IN_THRUST <thrust/extrema.h>
#include <cukiln/thrust.h>
#endif
