#ifdef __CUKILN_IN_THRUST
#include_next <thrust/scatter.h>
#else
#define __CUKILN_IN_THRUST <thrust/scatter.h>
#include <cukiln/thrust.h>
#endif
