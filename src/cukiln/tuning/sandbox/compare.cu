// Counts the items of an array that are not what they should be, and finds the first.
//
// With a negative `tolerance`, items must have the same bytes. Otherwise they are floats. Those of
// fewer than four bytes are looked up in `decoded`, and then `wanted` holds 32-bit floats.

typedef unsigned long long Count;

__device__ inline double float_at(const void* items, Count at, int bytes, const float* decoded) {
  if (bytes == 8) return static_cast<const double*>(items)[at];
  if (bytes == 4) return static_cast<const float*>(items)[at];
  if (bytes == 2) return decoded[static_cast<const unsigned short*>(items)[at]];
  return decoded[static_cast<const unsigned char*>(items)[at]];
}

__global__ void compare(const unsigned char* found, const unsigned char* wanted, Count items,
                        int item_bytes, const float* decoded, double tolerance, double typical,
                        Count* wrong_items, Count* first_wrong) {
  Count at = Count(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= items) return;
  bool is_right = true;
  if (tolerance < 0) {
    for (Count byte = at * item_bytes; byte < (at + 1) * item_bytes; ++byte)
      is_right &= found[byte] == wanted[byte];
  } else {
    double value = float_at(found, at, item_bytes, decoded);
    double right = float_at(wanted, at, item_bytes == 8 ? 8 : 4, nullptr);
    is_right = value == right || (isnan(value) && isnan(right)) ||
               (isfinite(right) && fabs(value - right) <= tolerance * (fabs(right) + typical));
  }
  if (!is_right) atomicAdd(wrong_items, Count(1)), atomicMin(first_wrong, at);
}
