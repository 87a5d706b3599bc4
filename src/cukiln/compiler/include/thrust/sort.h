#ifdef __CUKILN_IN_THRUST
#include_next <thrust/sort.h>
#else
#define __CUKILN_IN_THRUST <thrust/sort.h>
#include <cukiln/thrust.h>
#endif
