// CCCL 2's uses a type that it has deprecated itself.
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1444
#include_next <thrust/tuple.h>
#pragma nv_diagnostic pop
