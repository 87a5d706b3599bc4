#ifdef __CUKILN_IN_THRUST
#include_next <thrust/find.h>
#else
#define __CUKILN_IN_THRUST <thrust/find.h>
#include <cukiln/thrust.h>
#endif
