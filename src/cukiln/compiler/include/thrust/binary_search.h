#ifdef __CUKILN_IN_THRUST
#include_next <thrust/binary_search.h>
#else
#define __CUKILN_IN_THRUST <thrust/binary_search.h>
#include <cukiln/thrust.h>
#endif
