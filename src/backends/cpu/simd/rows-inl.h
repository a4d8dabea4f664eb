// Arithmetic along one row.

void widen(const void* from, DType dtype, float* to, int count) {
  with_type(dtype, [=]<class T>(T) HWY_ATTR {
    HWY_UNROLL(4)
    for (int i = 0; i < count; i += kLanes) store(load(static_cast<const T*>(from) + i), to + i);
  });
}

void narrow(const float* from, void* to, DType dtype, int count) {
  with_type(dtype, [=]<class T>(T) HWY_ATTR {
    for (int i = 0; i < count; i += kLanes) store(load(from + i), static_cast<T*>(to) + i);
  });
}

void scale(float factor, const float* from, float* to, int count) {
  for (int i = 0; i < count; i += kLanes) {
    store_some(splat(factor) * load_some(from + i, count - i), to + i, count - i);
  }
}

void add_scaled(float factor, const float* from, float* to, int count) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_some(hn::MulAdd(splat(factor), load_some(from + i, left), load_some(to + i, left)),
               to + i, left);
  }
}

/// The sum of `term(i)` for each vector's first index i. Runs are added in double, so that a long
/// row loses no more than a short one.
template <class Term>
HWY_INLINE double sum_over(int count, const Term& term) {
  constexpr int kRun = 32 * kLanes;
  double total = 0;
  for (int first = 0; first < count; first += kRun) {
    Vector sum = splat(0);
    for (int i = first; i < std::min(first + kRun, count); i += kLanes) sum += term(i);
    total += hn::ReduceSum(kFloats, sum);
  }
  return total;
}

void normalize(const NormParameters& norm, const float* from, float* to) {
  const int count = norm.channels;
  const auto value = [&](int i) HWY_ATTR { return load_some(from + i, count - i); };
  const float mean = norm.centered ? sum_over(count, value) / count : 0;
  const auto centered = [&](int i)
                            HWY_ATTR { return load_some(from + i, count - i, mean) - splat(mean); };
  const double squares = sum_over(count, [&](int i) HWY_ATTR { return centered(i) * centered(i); });
  const Vector factor = splat(1 / std::sqrt(squares / count + norm.epsilon));
  for (int i = 0; i < count; i += kLanes) {
    Vector values = centered(i) * factor * load_some(norm.weight + i, count - i);
    if (norm.bias != nullptr) values += load_some(norm.bias + i, count - i);
    store_some(values, to + i, count - i);
  }
}
