#ifdef __CUKILN_IN_THRUST
#include_next <thrust/sequence.h>
#else
#define __CUKILN_IN_THRUST <thrust/sequence.h>
#include <cukiln/thrust.h>
#endif
