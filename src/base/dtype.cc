#include "base/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace foveal {
namespace {

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float from_float16(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

uint16_t to_float16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

template <float (*kWiden)(uint16_t)>
void widen_each(const std::byte* from, float* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, from + 2 * i, 2);
    to[i] = kWiden(bits);
  }
}

template <uint16_t (*kNarrow)(float)>
void narrow_each(const float* from, std::byte* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint16_t bits = kNarrow(from[i]);
    std::memcpy(to + 2 * i, &bits, 2);
  }
}

void widen(const std::byte* from, DType dtype, float* to, size_t count) {
  switch (dtype) {
    case DType::kFloat32:
      std::memcpy(to, from, 4 * count);
      return;
    case DType::kFloat16:
      return widen_each<from_float16>(from, to, count);
    case DType::kBFloat16:
      return widen_each<from_bfloat16>(from, to, count);
  }
}

void narrow(const float* from, std::byte* to, DType dtype, size_t count) {
  switch (dtype) {
    case DType::kFloat32:
      std::memcpy(to, from, 4 * count);
      return;
    case DType::kFloat16:
      return narrow_each<to_float16>(from, to, count);
    case DType::kBFloat16:
      return narrow_each<to_bfloat16>(from, to, count);
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"float32", "float16", "bfloat16"};
  return kNames[static_cast<int>(dtype)];
}

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (from_type == to_type) {
    if (count > 0) std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  constexpr size_t kChunk = 512;
  float wide[kChunk];
  for (size_t done = 0; done < count; done += kChunk) {
    const size_t chunk = std::min(kChunk, count - done);
    widen(static_cast<const std::byte*>(from) + done * size_of(from_type), from_type, wide, chunk);
    narrow(wide, static_cast<std::byte*>(to) + done * size_of(to_type), to_type, chunk);
  }
}

float rounded_to(DType dtype, float value) {
  switch (dtype) {
    case DType::kFloat16:
      return from_float16(to_float16(value));
    case DType::kBFloat16:
      return from_bfloat16(to_bfloat16(value));
    case DType::kFloat32:
      break;
  }
  return value;
}

}  // namespace foveal
