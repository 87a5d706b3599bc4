#ifdef __CUKILN_IN_THRUST
#include_next <thrust/for_each.h>
#else
#define __CUKILN_IN_THRUST <thrust/for_each.h>
#include <cukiln/thrust.h>
#endif
