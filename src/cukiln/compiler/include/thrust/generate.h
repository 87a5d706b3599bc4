#ifdef __CUKILN_IN_THRUST
#include_next <thrust/generate.h>
#else
#define __CUKILN_IN_THRUST <thrust/generate.h>
#include <cukiln/thrust.h>
#endif
