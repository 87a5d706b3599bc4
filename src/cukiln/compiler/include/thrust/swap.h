#ifdef __CUKILN_IN_THRUST
#include_next <thrust/swap.h>
#else
#define __CUKILN_IN_THRUST <thrust/swap.h>
#include <cukiln/thrust.h>
#endif
