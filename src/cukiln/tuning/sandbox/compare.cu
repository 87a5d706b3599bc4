// Counts the items of an array that are not what they should be, and those of them that are zero,
// and finds the first. If there is a `mask`, only the items that it marks are looked at.
//
// With a negative `tolerance`, items must have the same bytes. Otherwise they are floats. Those of
// fewer than four bytes are looked up in `decoded`, and then `wanted` holds 32-bit floats.

typedef unsigned long long Count;
struct Tally { Count wrong, zeros, first; };

__device__ inline double float_at(const void* items, Count at, int bytes, const float* decoded) {
  if (bytes == 8) return static_cast<const double*>(items)[at];
  if (bytes == 4) return static_cast<const float*>(items)[at];
  if (bytes == 2) return decoded[static_cast<const unsigned short*>(items)[at]];
  return decoded[static_cast<const unsigned char*>(items)[at]];
}

__global__ void compare(const unsigned char* found, const unsigned char* wanted, Count items,
                        int item_bytes, const float* decoded, double tolerance, double typical,
                        const bool* mask, Tally* tally) {
  Count at = Count(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= items || (mask && !mask[at])) return;
  bool is_right = true, is_zero = true;
  if (tolerance < 0) {
    for (Count byte = at * item_bytes; byte < (at + 1) * item_bytes; ++byte)
      is_right &= found[byte] == wanted[byte], is_zero &= !found[byte];
  } else {
    double value = float_at(found, at, item_bytes, decoded);
    double right = float_at(wanted, at, item_bytes == 8 ? 8 : 4, nullptr);
    is_zero = value == 0;
    is_right = value == right || (isnan(value) && isnan(right)) ||
               (isfinite(right) && fabs(value - right) <= tolerance * (fabs(right) + typical));
  }
  if (!is_right) atomicAdd(&tally->wrong, Count(1)), atomicMin(&tally->first, at);
  if (!is_right && is_zero) atomicAdd(&tally->zeros, Count(1));
}
