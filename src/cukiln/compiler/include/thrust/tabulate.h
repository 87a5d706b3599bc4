#ifdef __CUKILN_IN_THRUST
#include_next <thrust/tabulate.h>
#else
#define __CUKILN_IN_THRUST <thrust/tabulate.h>
#include <cukiln/thrust.h>
#endif
