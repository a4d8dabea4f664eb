#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "text/grammar/network/network.h"

namespace foveal {

/// One way in which the bytes so far fit a Network.
struct Reading {
  Network::NodeId node = Network::kDead;
  int32_t frame = 0;   // The call that it is in.
  int32_t items = 0;   // Counted in that call.
  int32_t length = 0;  // The characters that it has started, at a text node.
  TextCursor cursor;

  auto operator<=>(const Reading&) const = default;
};

/// Sorted and distinct. Each stands at a node that reads a byte, or at the end.
using Readings = std::vector<Reading>;

/// Moves readings through a Network. Calls of one node at one byte share a frame, which lists all
/// their returns (a graph-structured stack), so nested options do not multiply the readings.
class NetworkParser {
 public:
  explicit NetworkParser(const Network& network) : network_(network) {}

  /// The readings that `reading` leads to without a byte.
  Readings reachable_from(const Reading& reading);

  /// Empty if the byte fits none of them.
  Readings after(const Readings& readings, uint8_t byte);

  size_t frames() const { return returns_.size(); }
  /// Forgets the later frames, and with them all readings that were made since.
  void keep_frames(size_t count) { returns_.resize(count); }

 private:
  Readings close();

  const Network& network_;
  std::vector<std::vector<Reading>> returns_;  // Of each frame.
  std::vector<Reading> pending_;
};

}  // namespace foveal
