#ifdef __CUKILN_IN_THRUST
#include_next <thrust/uninitialized_fill.h>
#else
#define __CUKILN_IN_THRUST <thrust/uninitialized_fill.h>
#include <cukiln/thrust.h>
#endif
