// Every kernel that depends on the network's shape. They share a compile, as they share most code.
#include "backtest.cuh"
#include "collect.cuh"
