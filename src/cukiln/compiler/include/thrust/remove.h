#ifdef __CUKILN_IN_THRUST
#include_next <thrust/remove.h>
#else
#define __CUKILN_IN_THRUST <thrust/remove.h>
#include <cukiln/thrust.h>
#endif
