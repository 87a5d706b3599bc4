#ifdef __CUKILN_IN_THRUST
#include_next <thrust/transform_scan.h>
#else
#define __CUKILN_IN_THRUST <thrust/transform_scan.h>
#include <cukiln/thrust.h>
#endif
