#ifdef __CUKILN_IN_THRUST
#include_next <thrust/inner_product.h>
#else
#define __CUKILN_IN_THRUST <thrust/inner_product.h>
#include <cukiln/thrust.h>
#endif
