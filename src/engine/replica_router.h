#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "prompt/prompt.h"

namespace foveal {

/// Chooses a replica for each prompt, by load and by where its prefix has been sent before. It
/// never sees a cache, so a wrong guess costs only time. Its owner locks it.
class ReplicaRouter {
 public:
  /// Prefixes are compared in blocks of this many tokens.
  static constexpr int kBlockTokens = 32;

  /// What routing needs of a prompt. Making it is the costly part, and needs no lock.
  struct Key {
    explicit Key(const Prompt& prompt);

    int tokens = 0;
    std::vector<uint64_t> blocks;  // Each stands for the salt, tokens and media up to its end.
  };

  struct Route {
    int replica = 0;
    int new_tokens = 0;  // Of the prompt: those that the replica is not thought to have.
  };

  /// `cache_tokens` has, for each replica, the most that its prefix cache could keep.
  explicit ReplicaRouter(std::span<const int64_t> cache_tokens);

  /// Places `sequences` choices of one prompt together, and counts them and the new tokens as load.
  Route route(const Key& key, int sequences, std::optional<int> pinned);

  /// Takes back load: sequences that have ended, and new tokens that have been computed.
  void release(int replica, int sequences, int new_tokens);

  /// For a replica whose cache has been emptied.
  void forget(int replica);

 private:
  /// The blocks last sent to one replica.
  class RecentBlocks {
   public:
    explicit RecentBlocks(size_t capacity) : capacity_(capacity) {}

    int count_leading(std::span<const uint64_t> blocks) const;
    void add(std::span<const uint64_t> blocks);
    void clear();

   private:
    size_t capacity_;
    std::list<uint64_t> by_age_;  // Oldest first.
    std::unordered_map<uint64_t, std::list<uint64_t>::iterator> places_;
  };

  struct Replica {
    RecentBlocks recent;
    int64_t sequences = 0;
    int64_t new_tokens = 0;
    int64_t last_turn = 0;

    int new_tokens_of(const Key& key) const;
  };

  int cheapest(const Key& key) const;

  std::vector<Replica> replicas_;
  int64_t turn_ = 0;
};

}  // namespace foveal
