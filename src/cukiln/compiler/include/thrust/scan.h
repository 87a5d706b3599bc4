#ifdef __CUKILN_IN_THRUST
#include_next <thrust/scan.h>
#else
#define __CUKILN_IN_THRUST <thrust/scan.h>
#include <cukiln/thrust.h>
#endif
