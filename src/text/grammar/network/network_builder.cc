#include "text/grammar/network/network_builder.h"

#include <algorithm>
#include <ranges>

#include "text/grammar/budget.h"

namespace foveal {
namespace {

/// Whether a text that is still too short can always grow into the bounds, so that a counter alone
/// can hold it to `least`. From a state with no end to its texts, their lengths lie no further
/// apart than the automaton has states; and no further than one, if every state accepts.
bool can_always_grow(const Dfa& dfa, const Language& language) {
  const auto is_last = [](const Dfa::State& state) { return state.edges.empty(); };
  if (std::ranges::any_of(dfa.states, is_last)) return false;
  return std::ranges::all_of(dfa.states, &Dfa::State::accepts) ||
         int64_t{language.most} - language.least + 1 >= std::ssize(dfa.states);
}

}  // namespace

Network::NodeId NetworkBuilder::add(const Network::Node& node) {
  GrammarBudget::checkpoint(sizeof node);
  network_.nodes.push_back(node);
  return static_cast<NodeId>(network_.nodes.size() - 1);
}

Network::NodeId NetworkBuilder::literal(std::string_view text, NodeId next) {
  if (next == Network::kDead) return next;
  for (const uint8_t byte : std::views::reverse(text)) {
    next = add({.kind = Network::Kind::kByte, .next = next, .least = byte, .most = byte});
  }
  return next;
}

Network::NodeId NetworkBuilder::literals(std::vector<Option> options) {
  std::ranges::sort(options, {}, &Option::text);
  return sorted_literals(options, 0);
}

/// The texts agree in their first `depth` bytes, which have been read.
Network::NodeId NetworkBuilder::sorted_literals(std::span<const Option> options, size_t depth) {
  NodeId start = Network::kDead;
  while (!options.empty()) {
    const std::string_view first = std::string_view(options[0].text).substr(depth);
    size_t size = 1;
    if (first.empty()) {
      start = fork(start, options[0].next);
    } else {
      while (size < options.size() && options[size].text[depth] == first[0]) ++size;
      const std::string_view last = std::string_view(options[size - 1].text).substr(depth);
      const size_t shared = std::ranges::mismatch(first, last).in1 - first.begin();
      const NodeId rest = sorted_literals(options.first(size), depth + shared);
      start = fork(start, literal(first.substr(0, shared), rest));
    }
    options = options.subspan(size);
  }
  return start;
}

Network::NodeId NetworkBuilder::fork(NodeId one, NodeId other) {
  if (one == Network::kDead || one == other) return other;
  if (other == Network::kDead) return one;
  return add({.kind = Network::Kind::kFork, .next = one, .other = other});
}

Network::NodeId NetworkBuilder::call(NodeId entry, NodeId next) {
  if (entry == Network::kDead || next == Network::kDead) return Network::kDead;
  return add({.kind = Network::Kind::kCall, .next = next, .other = entry});
}

Network::NodeId NetworkBuilder::count(int32_t most, NodeId next) {
  if (most == 0 || next == Network::kDead) return next;
  return add({.kind = Network::Kind::kCount, .next = next, .most = most});
}

Network::NodeId NetworkBuilder::counted(int32_t least, int32_t most, NodeId next) {
  if (next == Network::kDead || most < std::max(least, 0)) return Network::kDead;
  if (least <= 0 && most == kUnbounded) return next;
  return add({.kind = Network::Kind::kCounted, .next = next, .least = least, .most = most});
}

Network::NodeId NetworkBuilder::ascii(const Dfa& dfa, NodeId next) {
  if (dfa.states.empty()) return Network::kDead;
  std::vector<NodeId> nodes(dfa.states.size());
  std::ranges::generate(nodes, [&] { return placeholder(); });
  for (size_t i = 0; i < nodes.size(); ++i) {
    NodeId ways = dfa.states[i].accepts ? next : Network::kDead;
    for (const Dfa::Edge& edge : dfa.states[i].edges) {
      ways = fork(ways, add({.kind = Network::Kind::kByte,
                             .next = nodes[edge.target],
                             .least = static_cast<int32_t>(edge.first),
                             .most = static_cast<int32_t>(edge.last)}));
    }
    define(nodes[i], ways);
  }
  return nodes[0];
}

const Dfa& NetworkBuilder::automaton(Term term) {
  auto found = automata_.find(term);
  if (found == automata_.end()) found = automata_.emplace(term, terms_.automaton(term)).first;
  return found->second;
}

Network::NodeId NetworkBuilder::text(Language language, TextRule::Spelling spelling,
                                     const std::string& exits, NodeId next) {
  if (next == Network::kDead || language.least > language.most) return Network::kDead;
  const Dfa* dfa = &automaton(language.term);
  if (dfa->states.empty()) return Network::kDead;
  if (language.least > dfa->states[0].shortest && !can_always_grow(*dfa, language)) {
    language.term = term_of({language.term, language.least}, terms_);
    dfa = &automaton(language.term);
  }
  if (dfa->states.empty() || dfa->states[0].shortest > language.most) return Network::kDead;
  const auto [number, is_new] = text_numbers_.try_emplace(
      {language.term, spelling, exits}, static_cast<int32_t>(network_.texts.size()));
  if (is_new) {
    GrammarBudget::checkpoint(network_.texts.emplace_back(*dfa, spelling, exits).memory_bytes());
  }
  return add({Network::Kind::kText, next, number->second, language.least, language.most});
}

Network NetworkBuilder::finish(NodeId start) && {
  network_.start = start;
  network_.nodes.shrink_to_fit();
  return std::move(network_);
}

}  // namespace foveal
