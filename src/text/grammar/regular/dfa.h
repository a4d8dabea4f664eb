#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace foveal {

/// A deterministic automaton over Unicode characters. State 0 is the start.
struct Dfa {
  struct Edge {
    char32_t first = 0;
    char32_t last = 0;
    int32_t target = 0;
  };

  struct State {
    /// Adds an edge for characters above those of all earlier edges.
    void add_edge(char32_t first, char32_t last, int32_t target);

    /// The edges that end at `code` or above it.
    std::span<const Edge> edges_from(char32_t code) const;

    std::vector<Edge> edges;
    bool accepts = false;
    int32_t shortest = 0;  // The fewest characters to an accepting state. Set by `trim`.
  };

  /// Adds a state at the cost of the current GrammarBudget. Throws RequestError past the limit.
  void add_state(State state);

  /// Drops the states from which no text is accepted: all of them, if the language is empty.
  void trim();

  /// `text` is valid UTF-8.
  bool matches(std::string_view text) const;

  std::vector<State> states;
};

}  // namespace foveal
