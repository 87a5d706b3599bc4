#ifdef __CUKILN_IN_THRUST
#include_next <thrust/random.h>
#else
#define __CUKILN_IN_THRUST <thrust/random.h>
#include <cukiln/thrust.h>
#endif
