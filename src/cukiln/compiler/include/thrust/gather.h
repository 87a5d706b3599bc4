#ifdef __CUKILN_IN_THRUST
#include_next <thrust/gather.h>
#else
#define __CUKILN_IN_THRUST <thrust/gather.h>
#include <cukiln/thrust.h>
#endif
