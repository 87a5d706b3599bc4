#ifdef __CUKILN_IN_THRUST
#include_next <thrust/zip_function.h>
#else
#define __CUKILN_IN_THRUST <thrust/zip_function.h>
#include <cukiln/thrust.h>
#endif
