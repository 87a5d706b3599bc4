#ifdef __CUKILN_IN_THRUST
#include_next <thrust/adjacent_difference.h>
#else
#define __CUKILN_IN_THRUST <thrust/adjacent_difference.h>
#include <cukiln/thrust.h>
#endif
