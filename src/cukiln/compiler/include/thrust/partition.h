#ifdef __CUKILN_IN_THRUST
#include_next <thrust/partition.h>
#else
#define __CUKILN_IN_THRUST <thrust/partition.h>
#include <cukiln/thrust.h>
#endif
