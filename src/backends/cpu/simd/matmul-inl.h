// The matmul kernel. A tile of a few rows by a few panels stays in registers while the depth goes
// by: each step loads one row of each panel, and multiplies it by one broadcast value from each
// left row.

constexpr int kPanelVectors = kPanel / kLanes;

constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;

/// The rows of a full tile.
constexpr int kTileRows = kLanes == 16 ? 8 : kLanes == 8 ? 6 : kRegisters == 32 ? 5 : 2;

/// A tile of fewer rows takes more panels, to have enough independent sums and memory streams. Its
/// sums, its shorter side and three temporaries must fit in registers.
constexpr int panels_beside(int rows) {
  for (const int panels : {4, 2}) {
    const int vectors = panels * kPanelVectors;
    if (rows * vectors + std::min(rows, vectors) + 3 <= kRegisters) return panels;
  }
  return 1;
}

/// Two neighbouring bfloat16 values become float32 by one shift and one mask, which is cheaper than
/// keeping them in order. Each two vectors of sums then hold the even and the odd columns.
template <class T>
constexpr bool kSplitsColumns = hwy::IsSame<T, hwy::bfloat16_t>() && kPanelVectors > 1;

/// A quantized E4M3 value. With its sign repeated once and zeros below, it is the float16 of 1/256
/// of its value, subnormal or not.
using Code = int8_t;

HWY_INLINE Vector code_factor(float scale) { return splat(scale * 256); }

HWY_INLINE Vector load_codes(const Code* from, Vector factor) {
  const hn::Rebind<int16_t, Floats> shorts;
  const auto extended = hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<Code, Floats>(), from));
  const auto bits = hn::AndNot(hn::Set(shorts, 0x4000), hn::ShiftLeft<7>(extended));
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits)) * factor;
}

void dequantize(const void* codes, float scale, float* to, int count) {
  const Vector factor = code_factor(scale);
  for (int i = 0; i < count; i += kLanes) {
    store(load_codes(static_cast<const Code*>(codes) + i, factor), to + i);
  }
}

/// Vector `v` of one row of a panel. Only E4M3 values have a `factor`.
template <class T>
HWY_INLINE Vector load_columns(const T* row, int v, [[maybe_unused]] Vector factor) {
  if constexpr (hwy::IsSame<T, Code>()) {
    return load_codes(row + v * kLanes, factor);
  } else if constexpr (kSplitsColumns<T>) {
    const hn::RebindToUnsigned<Floats> words;
    const auto pairs =
        hn::BitCast(words, hn::LoadU(hn::Repartition<T, Floats>(), row + v / 2 * 2 * kLanes));
    return hn::BitCast(kFloats, v % 2 == 0 ? hn::ShiftLeft<16>(pairs)
                                           : hn::And(pairs, hn::Set(words, 0xffff0000)));
  } else {
    return load(row + v * kLanes);
  }
}

template <class T, int kVectors>
HWY_INLINE void load_sums(const float* from, Vector (&sums)[kVectors]) {
  HWY_UNROLL(16)
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (kSplitsColumns<T>) {
      if (v % 2 == 1) hn::LoadInterleaved2(kFloats, from + (v - 1) * kLanes, sums[v - 1], sums[v]);
    } else {
      sums[v] = load(from + v * kLanes);
    }
  }
}

template <class T, int kVectors>
HWY_INLINE void store_sums(const Vector (&sums)[kVectors], float* to) {
  HWY_UNROLL(16)
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (kSplitsColumns<T>) {
      if (v % 2 == 1) hn::StoreInterleaved2(sums[v - 1], sums[v], kFloats, to + (v - 1) * kLanes);
    } else {
      store(sums[v], to + v * kLanes);
    }
  }
}

/// Adds one step of the depth to a tile. The order keeps the shorter side in registers.
template <class T, int kRows, int kVectors>
HWY_INLINE void add_step(const float* left, int64_t left_stride, const T* right,
                         int64_t panel_stride, const Vector* factors,
                         Vector (&tile)[kRows][kVectors]) {
  constexpr bool kByRow = kRows > kVectors;
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int row = kByRow ? i / kVectors : i % kRows;
    const int v = kByRow ? i % kVectors : i / kRows;
    const int panel = v / kPanelVectors;
    const Vector columns =
        load_columns(right + panel * panel_stride, v % kPanelVectors, factors[panel]);
    tile[row][v] = hn::MulAdd(splat(left[row * left_stride]), columns, tile[row][v]);
  }
}

template <class T, int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const Matmul& matmul, int first_row, int first_panel) {
  constexpr int kVectors = kPanels * kPanelVectors;
  constexpr int kLineBytes = 64;
  const int64_t left_stride = matmul.left_stride;
  const int64_t panel_stride = matmul.panel_stride;
  const int64_t sums_stride = matmul.sums_stride;
  const int64_t prefetch_bytes = matmul.prefetch_bytes;
  const float* left = matmul.left + first_row * left_stride;
  const T* right = static_cast<const T*>(matmul.right) + first_panel * panel_stride;
  float* sums = matmul.sums + first_row * sums_stride + first_panel * kPanel;

  Vector factors[kPanels];
  HWY_UNROLL(4)
  for (int panel = 0; panel < kPanels; ++panel) {
    factors[panel] = code_factor(hwy::IsSame<T, Code>() ? matmul.scales[first_panel + panel] : 1);
  }
  Vector tile[kRows][kVectors];
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = splat(0);
  if (matmul.accumulate) {
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) load_sums<T>(sums + row * sums_stride, tile[row]);
  }

  for (int pairs = matmul.depth / 2; pairs > 0; --pairs, left += 2, right += 2 * kPanel) {
    HWY_UNROLL(4)
    for (int panel = 0; panel < kPanels; ++panel) {
      if (prefetch_bytes == 0) break;
      const auto* ahead =
          reinterpret_cast<const char*>(right + panel * panel_stride) + prefetch_bytes;
      hwy::Prefetch(ahead);
      if constexpr (2 * kPanel * sizeof(T) > kLineBytes) hwy::Prefetch(ahead + kLineBytes);
    }
    add_step(left, left_stride, right, panel_stride, factors, tile);
    add_step(left + 1, left_stride, right + kPanel, panel_stride, factors, tile);
  }
  if (matmul.depth % 2 != 0) add_step(left, left_stride, right, panel_stride, factors, tile);

  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) store_sums<T>(tile[row], sums + row * sums_stride);
}

/// Covers `rows` rows, at most kRows, of the panels from `panel` to `end`, with the widest tiles.
template <class T, int kRows, int kPanels = panels_beside(kRows)>
HWY_INLINE void multiply_strip(const Matmul& matmul, int first_row, int rows, int panel, int end) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<T, kRows - 1>(matmul, first_row, rows, panel, end);
  }
  for (; panel + kPanels <= end; panel += kPanels) {
    multiply_tile<T, kRows, kPanels>(matmul, first_row, panel);
  }
  if constexpr (kPanels > 1) {
    for (; panel < end; ++panel) multiply_tile<T, kRows, 1>(matmul, first_row, panel);
  }
}

/// Strips of nearly equal height share each group of panels while it is in the nearest cache.
template <class T>
void multiply_panels(const Matmul& matmul) {
  // A full tile of eight lanes leaves no register for the constants that conversion to float32
  // needs.
  constexpr int kConstants = hwy::IsSame<T, Code>() ? 2 : kSplitsColumns<T> ? 1 : 0;
  constexpr int kRows = kLanes == 8 ? kTileRows - kConstants : kTileRows;
  const int strips = ceil_div(matmul.rows, kRows);
  const int height = matmul.rows / strips;
  const int taller_strips = matmul.rows % strips;
  const int group = strips == 1 ? matmul.panels : panels_beside(kRows);
  for (int panel = 0; panel < matmul.panels; panel += group) {
    const int end = std::min(panel + group, matmul.panels);
    for (int strip = 0, row = 0; strip < strips; ++strip) {
      const int rows = height + (strip < taller_strips ? 1 : 0);
      multiply_strip<T, kRows>(matmul, row, rows, panel, end);
      row += rows;
    }
  }
}

void multiply(const Matmul& matmul) {
  if (matmul.scales != nullptr) return multiply_panels<Code>(matmul);
  with_type(matmul.right_type, [&]<class T>(T) HWY_ATTR { multiply_panels<T>(matmul); });
}

/// x × sigmoid(logit)
HWY_INLINE Vector gate(Vector x, Vector logit) {
  const Vector odds = exponential(hn::Neg(hn::Abs(logit)));
  return hn::IfThenElse(logit < splat(0), x * odds, x) / (splat(1) + odds);
}

/// By formula 7.1.26 of Abramowitz and Stegun, which gives erfc to within 1.5e-7.
HWY_INLINE Vector exact_gelu(Vector x) {
  const Vector z = hn::Abs(x) * splat(1 / std::numbers::sqrt2_v<float>);
  const Vector t = splat(1) / hn::MulAdd(z, splat(0.3275911f), splat(1));
  Vector series = splat(1.061405429f);
  HWY_UNROLL(4)
  for (const float term : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f}) {
    series = hn::MulAdd(series, t, splat(term));
  }
  const Vector tail = splat(0.5f) * series * t * exponential(hn::Neg(z * z));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

HWY_INLINE Vector activate(Activation activation, Vector x) {
  constexpr float kTwiceRootTwoOverPi = 1.5957691216f;
  switch (activation) {
    case Activation::kSilu:
      return gate(x, x);
    case Activation::kGeluTanh:
      return gate(x, splat(kTwiceRootTwoOverPi) * hn::MulAdd(splat(0.044715f) * x * x, x, x));
    case Activation::kGeluExact:
      return exact_gelu(x);
    case Activation::kGeluQuick:
      return gate(x, splat(1.702f) * x);
    case Activation::kNone:
      break;
  }
  return x;
}

HWY_INLINE Vector biased_sums(const Epilogue& epilogue, int at) {
  const Vector sums = load(epilogue.sums + at);
  const Vector bias = load(epilogue.bias + at);
  return epilogue.factors == nullptr ? sums + bias
                                     : hn::MulAdd(sums, load(epilogue.factors + at), bias);
}

void finish(const Epilogue& epilogue) {
  const auto [sums, factors, bias, activation, gated, out, count] = epilogue;
  for (int col = 0; col < count; col += kLanes) {
    const int at = gated ? col + (col & -kPanel) : col;
    Vector values = activate(activation, biased_sums(epilogue, at));
    if (gated) values *= biased_sums(epilogue, at + kPanel);
    store_some(values, out + col, count - col);
  }
}
