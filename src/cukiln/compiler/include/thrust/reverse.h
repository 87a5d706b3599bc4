#ifdef __CUKILN_IN_THRUST
#include_next <thrust/reverse.h>
#else
#define __CUKILN_IN_THRUST <thrust/reverse.h>
#include <cukiln/thrust.h>
#endif
