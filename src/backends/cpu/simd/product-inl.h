// Products. A tile of a few rows by a few panels stays in registers while the depth goes by: each
// step loads one row of each panel, and multiplies it by one broadcast value from each left row.

constexpr int kPanelVectors = kPanel / kLanes;

/// The registers that hold sums, and the rows of a full tile.
constexpr int kTileVectors = kLanes == 16 ? 16 : kLanes == 8 ? 12 : HWY_ARCH_X86 ? 8 : 20;
constexpr int kTileRows = std::min(8, kTileVectors / kPanelVectors);

/// A tile of fewer rows takes more panels, to have enough independent sums and memory streams.
constexpr int panels_beside(int rows) {
  return std::bit_floor<unsigned>(std::min(4, kTileVectors / (rows * kPanelVectors)));
}

constexpr int kPrefetchBytes = 1024;

template <class T, int kRows, int kPanels>
HWY_NOINLINE void multiply_tile(const Product& product, int first_row, int first_panel) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const int64_t left_stride = product.left_stride;
  const int64_t panel_stride = product.panel_stride;
  const int64_t sums_stride = product.sums_stride;
  const float* left = product.left + first_row * left_stride;
  const T* right = static_cast<const T*>(product.right) + first_panel * panel_stride;
  float* sums = product.sums + first_row * sums_stride + first_panel * kPanel;

  Vector tile[kRows][kVectors];
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(16)
    for (int v = 0; v < kVectors; ++v) {
      tile[row][v] = product.accumulate ? load(sums + row * sums_stride + v * kLanes) : splat(0);
    }
  }

  HWY_UNROLL(2)
  for (const float* end = left + product.depth; left != end; ++left, right += kPanel) {
    Vector columns[kVectors];
    HWY_UNROLL(16)
    for (int v = 0; v < kVectors; ++v) {
      const T* panel = right + v / kPanelVectors * panel_stride;
      if (sizeof(T) == 2 && v % kPanelVectors == 0)
        hwy::Prefetch(panel + kPrefetchBytes / sizeof(T));
      columns[v] = load(panel + v % kPanelVectors * kLanes);
    }
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = splat(left[row * left_stride]);
      HWY_UNROLL(16)
      for (int v = 0; v < kVectors; ++v) {
        tile[row][v] = hn::MulAdd(factor, columns[v], tile[row][v]);
      }
    }
  }

  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(16)
    for (int v = 0; v < kVectors; ++v) store(tile[row][v], sums + row * sums_stride + v * kLanes);
  }
}

/// Covers `rows` rows, at most kRows, of the panels from `panel` to `end`, with the widest tiles.
template <class T, int kRows, int kPanels = panels_beside(kRows)>
HWY_INLINE void multiply_strip(const Product& product, int first_row, int rows, int panel,
                               int end) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<T, kRows - 1>(product, first_row, rows, panel, end);
  }
  for (; panel + kPanels <= end; panel += kPanels) {
    multiply_tile<T, kRows, kPanels>(product, first_row, panel);
  }
  if constexpr (kPanels > 1) {
    for (; panel < end; ++panel) multiply_tile<T, kRows, 1>(product, first_row, panel);
  }
}

void multiply(const Product& product) {
  // Strips of nearly equal height share each group of panels while it is in the nearest cache.
  const int strips = ceil_div(product.rows, kTileRows);
  const int height = product.rows / strips;
  const int taller_strips = product.rows % strips;
  const int group = strips == 1 ? product.panels : panels_beside(kTileRows);
  with_type(product.right_type, [&]<class T>(T) HWY_ATTR {
    for (int panel = 0; panel < product.panels; panel += group) {
      const int end = std::min(panel + group, product.panels);
      for (int strip = 0, row = 0; strip < strips; ++strip) {
        const int rows = height + (strip < taller_strips ? 1 : 0);
        multiply_strip<T, kTileRows>(product, row, rows, panel, end);
        row += rows;
      }
    }
  });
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
    case Activation::kNone:
      break;
  }
  return x;
}

void finish(const Epilogue& epilogue) {
  const auto [sums, bias, activation, gated, out, count] = epilogue;
  for (int col = 0; col < count; col += kLanes) {
    const int at = gated ? col + (col & -kPanel) : col;
    Vector values = activate(activation, load(sums + at) + load(bias + at));
    if (gated) values *= load(sums + at + kPanel) + load(bias + at + kPanel);
    store_some(values, out + col, count - col);
  }
}

/// Transposes a square as wide as 128 bits, by perfect shuffles.
template <class Bits>
HWY_INLINE void transpose_square(const Bits* from, int64_t from_stride, Bits* to) {
  constexpr int kSide = 16 / sizeof(Bits);
  const hn::Full128<Bits> bits;
  hn::Vec<decltype(bits)> rows[kSide];
  HWY_UNROLL(8)
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(bits, from + i * from_stride);
  HWY_UNROLL(3)
  for (int round = 0; round < std::countr_zero<unsigned>(kSide); ++round) {
    hn::Vec<decltype(bits)> shuffled[kSide];
    HWY_UNROLL(4)
    for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(bits, rows[i], rows[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(bits, rows[i], rows[i + kSide / 2]);
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kSide; ++i) rows[i] = shuffled[i];
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], bits, to + i * kPanel);
}

template <class Bits>
void transpose_bits(const Bits* rows, int64_t depth, Bits* panel) {
  constexpr int kSide = 16 / sizeof(Bits);
  int64_t k = 0;
  for (; k + kSide <= depth; k += kSide) {
    for (int row = 0; row < kPanel; row += kSide) {
      transpose_square(rows + row * depth + k, depth, panel + k * kPanel + row);
    }
  }
  for (; k < depth; ++k) {
    for (int row = 0; row < kPanel; ++row) panel[k * kPanel + row] = rows[row * depth + k];
  }
}

void transpose(const void* rows, DType dtype, int depth, void* panel) {
  if (dtype == DType::kFloat32) {
    transpose_bits(static_cast<const uint32_t*>(rows), depth, static_cast<uint32_t*>(panel));
  } else {
    transpose_bits(static_cast<const uint16_t*>(rows), depth, static_cast<uint16_t*>(panel));
  }
}
