#ifdef __CUKILN_IN_THRUST
#include_next <thrust/uninitialized_copy.h>
#else
#define __CUKILN_IN_THRUST <thrust/uninitialized_copy.h>
#include <cukiln/thrust.h>
#endif
