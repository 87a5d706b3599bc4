#ifdef __CUKILN_IN_THRUST
#include_next <thrust/logical.h>
#else
#define __CUKILN_IN_THRUST <thrust/logical.h>
#include <cukiln/thrust.h>
#endif
