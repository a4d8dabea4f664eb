#include "text/grammar/network/network_parser.h"

#include <algorithm>
#include <map>
#include <set>

#include "text/grammar/regular/terms.h"

namespace foveal {

Readings NetworkParser::reachable_from(const Reading& reading) {
  pending_ = {reading};
  return close();
}

Readings NetworkParser::after(const Readings& readings, uint8_t byte) {
  pending_.clear();
  for (const Reading& reading : readings) {
    const Network::Node& node = network_.nodes[reading.node];
    if (node.kind == Network::Kind::kByte) {
      if (byte < node.least || byte > node.most) continue;
      pending_.push_back({node.next, reading.frame, reading.items});
    } else if (node.kind == Network::Kind::kText) {
      const TextRule& rule = network_.texts[node.other];
      Reading moved = reading;
      // A length is counted no further than it matters, so that more readings are equal.
      const bool matters = node.most != kUnbounded || reading.length < node.least;
      moved.length += matters && reading.cursor.is_between();
      if (rule.advance(moved.cursor, byte) &&
          rule.shortest(moved.cursor) <= node.most - moved.length) {
        pending_.push_back(moved);
      }
    }
  }
  return close();
}

/// Follows the pending readings through all nodes that read nothing.
Readings NetworkParser::close() {
  using Kind = Network::Kind;
  Readings closed;
  std::set<Reading> branched;
  std::map<Network::NodeId, int32_t> new_frames;
  while (!pending_.empty()) {
    const Reading reading = pending_.back();
    pending_.pop_back();
    const Network::Node& node = network_.nodes[reading.node];
    Reading next{node.next, reading.frame, reading.items};
    const bool branches =
        node.kind == Kind::kFork || node.kind == Kind::kCall || node.kind == Kind::kReturn;
    if (branches && !branched.insert(reading).second) continue;
    switch (node.kind) {
      case Kind::kDead:
        break;
      case Kind::kEnd:
      case Kind::kByte:
        closed.push_back(reading);
        break;
      case Kind::kText:
        closed.push_back(reading);
        if (reading.length >= node.least && network_.texts[node.other].may_end(reading.cursor)) {
          pending_.push_back(next);
        }
        break;
      case Kind::kFork:
        pending_.push_back(next);
        pending_.push_back({node.other, reading.frame, reading.items});
        break;
      case Kind::kCall: {
        const auto [frame, is_new] =
            new_frames.try_emplace(node.other, static_cast<int32_t>(returns_.size()));
        if (is_new) {
          returns_.emplace_back();
          pending_.push_back({node.other, frame->second});
        }
        returns_[frame->second].push_back(next);
        break;
      }
      case Kind::kReturn:
        pending_.insert(pending_.end(), returns_[reading.frame].begin(),
                        returns_[reading.frame].end());
        break;
      case Kind::kCount:
        next.items += next.items < node.most;
        pending_.push_back(next);
        break;
      case Kind::kCounted:
        if (reading.items >= node.least && reading.items <= node.most) pending_.push_back(next);
        break;
    }
  }
  std::ranges::sort(closed);
  closed.erase(std::unique(closed.begin(), closed.end()), closed.end());
  return closed;
}

}  // namespace foveal
