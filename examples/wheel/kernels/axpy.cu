// y += a * x. Each thread takes ITEMS elements.
template <class T>
__global__ void axpy(T a, const T* x, T* y, int n) {
  int i = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
  for (int item = 0; item < ITEMS && i < n; ++item, i += blockDim.x) y[i] += a * x[i];
}
