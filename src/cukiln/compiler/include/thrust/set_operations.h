#ifdef __CUKILN_IN_THRUST
#include_next <thrust/set_operations.h>
#else
#define __CUKILN_IN_THRUST <thrust/set_operations.h>
#include <cukiln/thrust.h>
#endif
