#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/grammar/network/text_rule.h"

namespace foveal {

/// A grammar as a recursive transition network: a graph over bytes whose parts can call each other.
/// It is the form of JSON schemas and tool calls. Their bounds on lengths and counts are numbers in
/// its nodes, checked against a matcher's counters, so no bound makes the graph larger.
struct Network {
  using NodeId = int32_t;

  enum class Kind : uint8_t {
    kDead,
    kEnd,   // The output may end.
    kByte,  // Reads a byte from `least` to `most`.
    kText,  // Reads `least` to `most` characters that fit the rule `texts[other]`.
    kFork,  // Goes on at `other` as well.
    kCall,  // Runs from `other` to kReturn, which reads at least a byte, with no items counted.
    kReturn,
    kCount,    // Counts an item, but no further than `most`.
    kCounted,  // Goes on only if `least` to `most` items are counted.
  };

  struct Node {
    Kind kind = Kind::kDead;
    NodeId next = 0;
    int32_t other = 0;
    int32_t least = 0;
    int32_t most = 0;
  };

  static constexpr NodeId kDead = 0;
  static constexpr NodeId kEnd = 1;
  static constexpr NodeId kReturn = 2;

  std::vector<Node> nodes = {{Kind::kDead}, {Kind::kEnd}, {Kind::kReturn}};
  std::vector<TextRule> texts;
  NodeId start = kDead;
  std::string markup;  // The fixed texts of its tags, in which special tokens may occur.
};

}  // namespace foveal
