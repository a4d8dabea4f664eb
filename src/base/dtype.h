#pragma once

#include <cstddef>
#include <string_view>

namespace foveal {

/// A floating-point element type.
enum class DType { kFloat32, kFloat16, kBFloat16 };

constexpr size_t size_of(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }

/// The name that configs and flags use, such as "bfloat16".
std::string_view name_of(DType dtype);

/// Converts `count` elements in host memory, rounding to nearest even. Neither side need be
/// aligned.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

/// `value` as it reads back after being stored as `dtype`.
float rounded_to(DType dtype, float value);

}  // namespace foveal
