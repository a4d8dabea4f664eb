#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "text/grammar/network/network.h"
#include "text/grammar/regular/regex.h"

namespace foveal {

/// Builds a Network from its end to its start: each function takes the node that follows, and
/// returns the first node of what it adds. That is kDead if nothing fits.
class NetworkBuilder {
 public:
  using NodeId = Network::NodeId;

  struct Option {
    std::string text;
    NodeId next;
  };

  NodeId literal(std::string_view text, NodeId next);
  /// One of the texts and then its own node. Texts share the nodes of their common prefixes.
  NodeId literals(std::vector<Option> options);
  NodeId fork(NodeId one, NodeId other);
  NodeId call(NodeId entry, NodeId next);
  NodeId count(int32_t most, NodeId next);
  NodeId counted(int32_t least, int32_t most, NodeId next);

  /// What an automaton over ASCII accepts.
  NodeId ascii(const Dfa& dfa, NodeId next);

  /// A text of the language. `exits` holds each byte that `next` can start with.
  NodeId text(Language language, TextRule::Spelling spelling, const std::string& exits,
              NodeId next);

  /// A node that loops can refer to before `define` says where it leads.
  NodeId placeholder() { return add({Network::Kind::kFork}); }
  void define(NodeId placeholder, NodeId target) { network_.nodes[placeholder].next = target; }

  void note_markup(std::string_view text) { network_.markup.append(text).push_back('\0'); }

  Terms& terms() { return terms_; }
  const Dfa& automaton(Term term);

  Network finish(NodeId start) &&;

 private:
  NodeId add(const Network::Node& node);
  NodeId sorted_literals(std::span<const Option> options, size_t depth);

  Network network_;
  Terms terms_;
  std::map<Term, Dfa> automata_;
  std::map<std::tuple<Term, TextRule::Spelling, std::string>, int32_t> text_numbers_;
};

}  // namespace foveal
