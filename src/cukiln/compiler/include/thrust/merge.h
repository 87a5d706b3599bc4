#ifdef __CUKILN_IN_THRUST
#include_next <thrust/merge.h>
#else
#define __CUKILN_IN_THRUST <thrust/merge.h>
#include <cukiln/thrust.h>
#endif
