#include "text/grammar/regular/dfa.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/grammar/budget.h"

namespace foveal {
namespace {

constexpr size_t kMostDfaStates = 100'000;

}  // namespace

void Dfa::State::add_edge(char32_t first, char32_t last, int32_t target) {
  if (!edges.empty() && edges.back().target == target && edges.back().last + 1 == first) {
    edges.back().last = last;
  } else {
    edges.push_back({first, last, target});
  }
}

std::span<const Dfa::Edge> Dfa::State::edges_from(char32_t code) const {
  return {std::ranges::lower_bound(edges, code, {}, &Edge::last), edges.end()};
}

void Dfa::add_state(State state) {
  GrammarBudget::checkpoint(sizeof(State) + state.edges.size() * sizeof(Edge));
  if (const size_t most = grammar_limit(kMostDfaStates); states.size() >= most) {
    throw bad_value("",
                    "is too large: a pattern, a multipleOf or a set of names in it needs over {} "
                    "states; simplify it, or raise FOVEAL_MAX_GRAMMAR_SIZE",
                    most);
  }
  states.push_back(std::move(state));
}

void Dfa::trim() {
  std::vector<std::vector<int32_t>> sources(states.size());
  std::vector<int32_t> found;  // In the order of their distance to an accepting state.
  for (int32_t i = 0; i < std::ssize(states); ++i) {
    for (const Edge& edge : states[i].edges) sources[edge.target].push_back(i);
    states[i].shortest = states[i].accepts ? 0 : -1;
    if (states[i].accepts) found.push_back(i);
  }
  for (size_t i = 0; i < found.size(); ++i) {
    for (const int32_t source : sources[found[i]]) {
      if (states[source].shortest >= 0) continue;
      states[source].shortest = states[found[i]].shortest + 1;
      found.push_back(source);
    }
  }
  std::ranges::sort(found);
  std::vector<int32_t> renumbered(states.size(), -1);
  for (int32_t i = 0; i < std::ssize(found); ++i) renumbered[found[i]] = i;
  std::erase_if(states, [](const State& state) { return state.shortest < 0; });
  for (State& state : states) {
    for (Edge& edge : state.edges) edge.target = renumbered[edge.target];
    std::erase_if(state.edges, [](const Edge& edge) { return edge.target < 0; });
  }
}

bool Dfa::matches(std::string_view text) const {
  if (states.empty()) return false;
  int32_t state = 0;
  while (!text.empty()) {
    const auto [code, size] = utf8::first_character(text);
    const std::span<const Edge> edges = states[state].edges_from(code);
    if (edges.empty() || edges.front().first > code) return false;
    state = edges.front().target;
    text.remove_prefix(size);
  }
  return states[state].accepts;
}

}  // namespace foveal
