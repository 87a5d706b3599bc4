#ifdef __CUKILN_IN_THRUST
#include_next <thrust/reduce.h>
#else
#define __CUKILN_IN_THRUST <thrust/reduce.h>
#include <cukiln/thrust.h>
#endif
