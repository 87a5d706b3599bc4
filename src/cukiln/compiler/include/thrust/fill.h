#ifdef __CUKILN_IN_THRUST
#include_next <thrust/fill.h>
#else
#define __CUKILN_IN_THRUST <thrust/fill.h>
#include <cukiln/thrust.h>
#endif
