#ifdef __CUKILN_IN_THRUST
#include_next <thrust/unique.h>
#else
#define __CUKILN_IN_THRUST <thrust/unique.h>
#include <cukiln/thrust.h>
#endif
