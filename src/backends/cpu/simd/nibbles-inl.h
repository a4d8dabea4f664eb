// The kernels for 4-bit weights (see NibblePanels). A vector of words holds eight steps of its
// columns; each step is shifted down, turned into float32 and scaled, which is exact. The matmul is
// for few rows, where reading the weights is the limit: its tile stays in registers as in
// matmul-inl.h.

using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;
using Element = WeightFormat::Element;

constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr int kWordSteps = NibblePanels::kWordSteps;
constexpr int kWordRowBytes = kPanel * sizeof(uint32_t);

/// Turns the low four bits of each word into their value times kGain.
template <Element kElement>
class NibbleDecoder {
 public:
  /// AVX-512 looks floats up by those bits alone. Elsewhere, twice an E2M1 value is looked up as
  /// the top byte of an integer.
  static constexpr bool kLooksUpFloats = HWY_ARCH_X86 && kLanes == 16;
  static constexpr float kGain = kElement == Element::kE2m1 && !kLooksUpFloats ? 0x1p25f : 1;

  HWY_INLINE NibbleDecoder() : table_(make_table()) {}

  HWY_INLINE Vector operator()(Words words) const {
    if constexpr (kLooksUpFloats) {
      return hn::TableLookupLanes(hn::BitCast(kFloats, table_),
                                  decltype(hn::IndicesFromVec(kFloats, words)){words.raw});
    } else if constexpr (kElement == Element::kInt4) {
      return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, hn::And(words, hn::Set(kWords, 15))));
    } else {
      const Words places = hn::And(hn::ShiftLeft<24>(words), hn::Set(kWords, 0x0f000000));
      return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, hn::TableLookupBytes(table_, places)));
    }
  }

 private:
  static HWY_INLINE Words make_table() {
    static constexpr float kValues[] = {0, 0.5,  1,  1.5,  2,  3,  4,  6,
                                        0, -0.5, -1, -1.5, -2, -3, -4, -6};
    static constexpr int8_t kDoubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    if constexpr (kLooksUpFloats) {
      return hn::BitCast(kWords, kElement == Element::kInt4 ? hn::Iota(kFloats, 0) : load(kValues));
    } else {
      return hn::BitCast(kWords, hn::LoadDup128(hn::Repartition<int8_t, Floats>(), kDoubled));
    }
  }

  Words table_;
};

/// What turns one vector of a group's decoded codes into weights.
template <Element kElement>
struct GroupFactors {
  Vector scale;
  Vector offset;  // Of INT4 only.

  /// For the columns from `col` on, of the group whose factors are at `from`.
  HWY_INLINE void read(const WeightFormat& format, const std::byte* from, int col) {
    if constexpr (kElement == Element::kE2m1) {
      scale = load_codes(reinterpret_cast<const Code*>(from) + col,
                         code_factor(1 / NibbleDecoder<kElement>::kGain));
    } else {
      if (format.scale == WeightFormat::Scale::kBfloat16) {
        scale = load(reinterpret_cast<const hwy::bfloat16_t*>(from) + col);
      } else if (format.scale == WeightFormat::Scale::kFloat16) {
        scale = load(reinterpret_cast<const hwy::float16_t*>(from) + col);
      } else {
        scale = load(reinterpret_cast<const float*>(from) + col);
      }
      Vector zero_point = splat(8);
      if (format.zero_points) {
        const auto* bytes =
            reinterpret_cast<const uint8_t*>(from + NibblePanels::scale_bytes(format));
        zero_point = hn::ConvertTo(
            kFloats,
            hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<uint8_t, Floats>(), bytes + col)));
      }
      offset = hn::Neg(zero_point * scale);
    }
  }

  HWY_INLINE Vector apply(Vector decoded) const {
    if constexpr (kElement == Element::kE2m1) {
      return decoded * scale;
    } else {
      return hn::MulAdd(decoded, scale, offset);
    }
  }
};

HWY_INLINE Words load_words(const std::byte* row, int col) {
  return hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(row) + col);
}

template <Element kElement>
void dequantize_panel(const NibblePanels& from, int first_step, int steps, float* to) {
  const NibbleDecoder<kElement> decode;
  const WeightFormat format = from.format;
  const int group_bytes = NibblePanels::group_bytes(format);
  const std::byte* codes = from.codes + first_step / kWordSteps * kWordRowBytes;
  const std::byte* stored_factors = from.factors + first_step / format.group_cols * group_bytes;
  for (int first = 0; first < steps; first += format.group_cols, stored_factors += group_bytes) {
    const int end = std::min(steps, first + format.group_cols);
    for (int col = 0; col < kPanel; col += kLanes) {
      GroupFactors<kElement> factors;
      factors.read(format, stored_factors, col);
      for (int step = first; step < end; step += kWordSteps) {
        Words words = load_words(codes + step / kWordSteps * kWordRowBytes, col);
        HWY_UNROLL(8)
        for (int i = 0; i < kWordSteps; ++i, words = hn::ShiftRight<4>(words)) {
          store(factors.apply(decode(words)), to + (step + i) * kPanel + col);
        }
      }
    }
  }
}

void dequantize_nibbles(const NibblePanels& from, int first_step, int steps, float* to) {
  from.format.element == Element::kInt4
      ? dequantize_panel<Element::kInt4>(from, first_step, steps, to)
      : dequantize_panel<Element::kE2m1>(from, first_step, steps, to);
}

/// Adds the step in the low bits of `words` to a tile, and shifts the next one there.
template <Element kElement, int kRows, int kVectors>
HWY_INLINE void add_nibble_step(const float* left, int64_t left_stride,
                                const NibbleDecoder<kElement>& decode,
                                const GroupFactors<kElement> (&factors)[kVectors],
                                Words (&words)[kVectors], Vector (&tile)[kRows][kVectors]) {
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    const Vector columns = factors[v].apply(decode(words[v]));
    words[v] = hn::ShiftRight<4>(words[v]);
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) {
      tile[row][v] = hn::MulAdd(splat(left[row * left_stride]), columns, tile[row][v]);
    }
  }
}

template <Element kElement, int kRows, int kPanels>
HWY_NOINLINE void multiply_nibble_tile(const Matmul& matmul, const NibblePanels& right,
                                       int first_row, int first_panel) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const NibbleDecoder<kElement> decode;
  const WeightFormat format = right.format;
  const int group_cols = kElement == Element::kE2m1 ? 16 : format.group_cols;
  const int group_bytes = NibblePanels::group_bytes(format);
  const int depth = matmul.depth;
  const int64_t left_stride = matmul.left_stride;
  const int64_t panel_bytes = right.panel_bytes;
  const int64_t prefetch_bytes = matmul.prefetch_bytes;
  const float* left = matmul.left + first_row * left_stride;
  const std::byte* codes = right.codes + first_panel * panel_bytes;
  const std::byte* stored_factors = right.factors + first_panel * panel_bytes;
  // Panels are too short for the processor's prefetcher to get going. So while it reads one tile's,
  // it prefetches the same place in the next tile's.
  const int64_t ahead = first_panel + kPanels < matmul.panels ? kPanels * panel_bytes : 0;

  Vector tile[kRows][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = splat(0);
  for (int step = 0; step < depth; stored_factors += group_bytes) {
    GroupFactors<kElement> factors[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      const std::byte* own = stored_factors + v / kPanelVectors * panel_bytes;
      factors[v].read(format, own, v % kPanelVectors * kLanes);
      if (v % kPanelVectors == 0) __builtin_prefetch(own + ahead, 0, 2);
    }
    for (const int end = std::min(depth, step + group_cols); step < end;
         step += kWordSteps, codes += kWordRowBytes) {
      Words words[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const std::byte* own = codes + v / kPanelVectors * panel_bytes;
        words[v] = load_words(own, v % kPanelVectors * kLanes);
        if (v % kPanelVectors != 0) continue;
        __builtin_prefetch(own + ahead, 0, 2);
        __builtin_prefetch(own + prefetch_bytes);
      }
      if (HWY_LIKELY(step + kWordSteps <= end)) {
        HWY_UNROLL(8)
        for (int i = 0; i < kWordSteps; ++i) {
          add_nibble_step(left + step + i, left_stride, decode, factors, words, tile);
        }
      } else {
        for (int i = step; i < end; ++i) {
          add_nibble_step(left + i, left_stride, decode, factors, words, tile);
        }
      }
    }
  }
  float* sums = matmul.sums + first_row * matmul.sums_stride + first_panel * kPanel;
  HWY_UNROLL(4)
  for (int row = 0; row < kRows; ++row)
    store_sums<float>(tile[row], sums + row * matmul.sums_stride);
}

constexpr int kNibbleRows = kLanes == 16 ? 4 : kLanes == 8 ? 2 : 1;
constexpr int kNibblePanels = kLanes == 16 ? 4 : 1;

/// Covers the last `rows` rows of kPanels panels, which stay in the cache from strip to strip.
template <Element kElement, int kPanels, int kRows = kNibbleRows>
HWY_INLINE void multiply_nibble_strips(const Matmul& matmul, const NibblePanels& right, int rows,
                                       int panel) {
  for (; rows >= kRows; rows -= kRows) {
    multiply_nibble_tile<kElement, kRows, kPanels>(matmul, right, matmul.rows - rows, panel);
  }
  if constexpr (kRows > 1) {
    multiply_nibble_strips<kElement, kPanels, kRows - 1>(matmul, right, rows, panel);
  }
}

template <Element kElement>
void multiply_nibble_panels(const Matmul& matmul, const NibblePanels& right) {
  int panel = 0;
  for (; panel + kNibblePanels <= matmul.panels; panel += kNibblePanels) {
    multiply_nibble_strips<kElement, kNibblePanels>(matmul, right, matmul.rows, panel);
  }
  for (; panel < matmul.panels; ++panel) {
    multiply_nibble_strips<kElement, 1>(matmul, right, matmul.rows, panel);
  }
}

void multiply_nibbles(const Matmul& matmul, const NibblePanels& right) {
  right.format.element == Element::kInt4 ? multiply_nibble_panels<Element::kInt4>(matmul, right)
                                         : multiply_nibble_panels<Element::kE2m1>(matmul, right);
}
