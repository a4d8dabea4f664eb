// Softmaxes over attention scores and over logits.

void cap_scores(float cap, float* scores, int count) {
  for (int i = 0; i < count; i += kLanes) {
    store(splat(cap) * hn::Tanh(kFloats, load(scores + i) / splat(cap)), scores + i);
  }
}

float weigh_scores(RunningSoftmax& softmax, float* scores, int count) {
  Vector largest = splat(softmax.largest);
  for (int i = 0; i < count; i += kLanes) largest = hn::Max(largest, load(scores + i));
  largest = hn::MaxOfLanes(kFloats, largest);
  Vector sum = splat(0);
  for (int i = 0; i < count; i += kLanes) {
    const Vector weights = exponential(load(scores + i) - largest);
    store(weights, scores + i);
    sum += weights;
  }
  const float shrink = hn::GetLane(exponential(splat(softmax.largest) - largest));
  softmax = {hn::GetLane(largest), softmax.total * shrink + hn::ReduceSum(kFloats, sum)};
  return shrink;
}

LogitsSummary summarize(const float* logits, int count) {
  Vector largest = splat(-kInfinity);
  auto finite = hn::IsFinite(splat(0));
  for (int i = 0; i < count; i += kLanes) {
    const Vector values = load_some(logits + i, count - i, logits[i]);
    largest = hn::Max(largest, values);
    finite = hn::And(finite, hn::IsFinite(values));
  }
  return {hn::ReduceMax(kFloats, largest), hn::AllTrue(kFloats, finite)};
}

double mass_from(float floor, const float* logits, int count, float largest, float sharpness) {
  return sum_over(count, [=](int i) HWY_ATTR {
    const Vector values = load_some(logits + i, count - i, -kInfinity);
    return hn::IfThenElseZero(values >= splat(floor),
                              exponential((values - splat(largest)) * splat(sharpness)));
  });
}

int list_from(float floor, const float* logits, int count, int32_t* indices) {
  const hn::RebindToSigned<Floats> integers;
  int listed = 0;
  for (int i = 0; i < count; i += kLanes) {
    const auto kept = load_some(logits + i, count - i, std::nanf("")) >= splat(floor);
    if (hn::AllFalse(kFloats, kept)) continue;
    listed += hn::CompressStore(hn::Iota(integers, i), hn::RebindMask(integers, kept), integers,
                                indices + listed);
  }
  return listed;
}
