#ifdef __CUKILN_IN_THRUST
#include_next <thrust/copy.h>
#else
#define __CUKILN_IN_THRUST <thrust/copy.h>
#include <cukiln/thrust.h>
#endif
