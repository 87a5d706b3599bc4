// Views of a tensor that are indexed one dimension at a time.
#pragma once
#include <cukiln/torch/macros.h>

namespace at {
template <class _Tp> struct DefaultPtrTraits { typedef _Tp* PtrType; };
template <class _Tp> struct RestrictPtrTraits { typedef _Tp* __restrict__ PtrType; };

template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits,
          class _Index = int64_t>
class TensorAccessor;
}

namespace __cukiln {
// _Extents is an array where the accessor is packed, and otherwise points into such an array.
template <class _Tp, size_t _Rank, template <class> class _Traits, class _Index, class _Extents>
class __accessor {
 public:
  typedef typename _Traits<_Tp>::PtrType PtrType;
  C10_HOST_DEVICE _Index size(_Index __dimension) const { return sizes_[__dimension]; }
  C10_HOST_DEVICE _Index stride(_Index __dimension) const { return strides_[__dimension]; }
  C10_HOST_DEVICE _Tp* data() const { return data_; }
  C10_HOST_DEVICE decltype(auto) operator[](_Index __at) { return __slice<_Tp>(__at); }
  C10_HOST_DEVICE decltype(auto) operator[](_Index __at) const { return __slice<const _Tp>(__at); }

 protected:
  template <class _Element> C10_HOST_DEVICE decltype(auto) __slice(_Index __at) const {
    _Tp* __start = data_ + __at * strides_[0];
    if constexpr (_Rank == 1) return static_cast<_Element&>(*__start);
    else return at::TensorAccessor<_Tp, _Rank - 1, _Traits, _Index>(__start, sizes_ + 1, strides_ + 1);
  }

  PtrType data_;
  _Extents sizes_, strides_;
};
}

namespace at {
template <class _Tp, size_t _Rank, template <class> class _Traits, class _Index>
class TensorAccessor : public __cukiln::__accessor<_Tp, _Rank, _Traits, _Index, const _Index*> {
 public:
  C10_HOST_DEVICE TensorAccessor(_Tp* __data, const _Index* __sizes, const _Index* __strides) {
    this->data_ = __data;
    this->sizes_ = __sizes;
    this->strides_ = __strides;
  }
};

// A kernel's parameter: the pointer, then every size, then every stride, counted in elements.
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits,
          class _Index = int64_t>
class GenericPackedTensorAccessor
    : public __cukiln::__accessor<_Tp, _Rank, _Traits, _Index, _Index[_Rank]> {};

template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits,
          class _Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<_Tp, _Rank, _Traits, _Index>;
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<_Tp, _Rank, _Traits, int32_t>;
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<_Tp, _Rank, _Traits, int64_t>;
}
