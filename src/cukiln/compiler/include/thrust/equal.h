#ifdef __CUKILN_IN_THRUST
#include_next <thrust/equal.h>
#else
#define __CUKILN_IN_THRUST <thrust/equal.h>
#include <cukiln/thrust.h>
#endif
