// What the kernels share. Like its neighbours, this is a part of kernels.cc, which includes it in
// the namespace of each target.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanel>;
using Vector = hn::Vec<Floats>;

constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

/// Where the processor cannot convert float16, Highway takes its infinities and NaNs for numbers.
template <class T>
constexpr bool kLacksNonFinite =
    hwy::IsSame<T, hwy::float16_t>() &&
    (HWY_TARGET & (HWY_SSE2 | HWY_SSSE3 | HWY_EMU128 | HWY_SCALAR)) != 0;

template <class T>
HWY_INLINE Vector load(const T* from) {
  if constexpr (hwy::IsSame<T, float>()) {
    return hn::LoadU(kFloats, from);
  } else {
    const Vector values = hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, Floats>(), from));
    if constexpr (!kLacksNonFinite<T>) return values;
    const Vector size = hn::Abs(values);
    const Vector factor = hn::IfThenElse(size > splat(0x1p16f), splat(NAN), splat(kInfinity));
    return hn::IfThenElse(size >= splat(0x1p16f), values * factor, values);
  }
}

template <class T>
HWY_INLINE void store(Vector values, T* to) {
  if constexpr (hwy::IsSame<T, float>()) {
    hn::StoreU(values, kFloats, to);
  } else {
    const hn::Rebind<T, Floats> narrow;
    auto narrowed = hn::DemoteTo(narrow, values);
    if constexpr (kLacksNonFinite<T>) {
      const hn::Rebind<uint16_t, Floats> words;
      const hn::RebindToSigned<Floats> integers;
      const Vector infinite = hn::IfThenElse(values < splat(0), splat(0xfc00), splat(0x7c00));
      const Vector bits = hn::IfThenElse(
          hn::Abs(values) < splat(65520),
          hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::BitCast(words, narrowed))),
          hn::IfThenElse(hn::IsNaN(values), splat(0x7e00), infinite));
      narrowed = hn::BitCast(narrow, hn::DemoteTo(words, hn::ConvertTo(integers, bits)));
    }
    hn::StoreU(narrowed, narrow, to);
  }
}

/// Of `left` remaining elements, as many as fit; other lanes are `padding`.
HWY_INLINE Vector load_some(const float* from, int left, float padding = 0) {
  return HWY_LIKELY(left >= kLanes) ? load(from) : hn::LoadNOr(splat(padding), kFloats, from, left);
}

HWY_INLINE void store_some(Vector values, float* to, int left) {
  HWY_LIKELY(left >= kLanes) ? store(values, to) : hn::StoreN(values, kFloats, to, left);
}

/// Calls `body` with a value of the type that `dtype` names.
template <class Body>
HWY_INLINE void with_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kFloat32:
      return body(float());
    case DType::kFloat16:
      return body(hwy::float16_t());
    case DType::kBFloat16:
      return body(hwy::bfloat16_t());
  }
}

/// For x up to 88. Unlike Highway's, it keeps NaN, and gives zero below -64 rather than numbers
/// whose products would be subnormal and slow.
HWY_INLINE Vector exponential(Vector x) {
  // Adding this rounds to an integer n, and leaves the biased exponent of 2^n in the low bits.
  const Vector shifter = splat(0x1.8p23f + 127);
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Vector n = shifted - shifter;
  const Vector rest =
      hn::NegMulAdd(n, splat(-2.12194440e-4f), hn::NegMulAdd(n, splat(0.693359375f), x));
  Vector series = splat(1.0f / 5040);
  HWY_UNROLL(7)
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = hn::MulAdd(series, rest, splat(term));
  }
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted));
  return hn::IfThenZeroElse(x < splat(-64), series * hn::BitCast(kFloats, power));
}
