#ifdef __CUKILN_IN_THRUST
#include_next <thrust/transform.h>
#else
#define __CUKILN_IN_THRUST <thrust/transform.h>
#include <cukiln/thrust.h>
#endif
