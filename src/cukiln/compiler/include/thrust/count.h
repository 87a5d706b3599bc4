#ifdef __CUKILN_IN_THRUST
#include_next <thrust/count.h>
#else
#define __CUKILN_IN_THRUST <thrust/count.h>
#include <cukiln/thrust.h>
#endif
