#ifdef __CUKILN_IN_THRUST
#include_next <thrust/replace.h>
#else
#define __CUKILN_IN_THRUST <thrust/replace.h>
#include <cukiln/thrust.h>
#endif
