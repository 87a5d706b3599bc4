#ifdef __CUKILN_IN_THRUST
#include_next <thrust/execution_policy.h>
#else
#define __CUKILN_IN_THRUST <thrust/execution_policy.h>
#include <cukiln/thrust.h>
#endif
