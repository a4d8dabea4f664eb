#include "cache/token_chain.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

// Leads each hash, so that no salt can pose as a block of another chain.
enum class Domain : uint8_t { kSalt, kBlock };

Digest hash_block(const Digest& parent, const std::vector<Symbol>& symbols) {
  std::string bytes;
  for (const Symbol& symbol : symbols) {
    const size_t size = symbol.row == Symbol::kText ? offsetof(Symbol, media) : sizeof symbol;
    bytes.append(reinterpret_cast<const char*>(&symbol), size);
  }
  return Sha256().add(Domain::kBlock).add(parent).add_bytes(bytes).finish();
}

}  // namespace

TokenChain::TokenChain(std::vector<TokenId> tokens, std::vector<MediaRun> runs,
                       std::string_view salt, int block_tokens)
    : tokens_(std::move(tokens)),
      runs_(std::move(runs)),
      block_tokens_(block_tokens),
      digests_{Sha256().add(Domain::kSalt).add_bytes(salt).finish()} {}

PrefixKey TokenChain::key(int length) const {
  FOVEAL_CHECK(length > 0 && length <= size());
  const int block = (length - 1) / block_tokens_;
  return {digest_of_blocks(block), symbols(block * block_tokens_, length)};
}

Digest TokenChain::digest(int length) const {
  if (length % block_tokens_ == 0) return digest_of_blocks(length / block_tokens_);
  const PrefixKey last = key(length);
  return hash_block(last.parent, last.symbols);
}

int TokenChain::last_cut(int length) const {
  const auto run = first_run_past(length);
  return run != runs_.end() && run->bidirectional ? std::min(length, run->start) : length;
}

const Digest& TokenChain::digest_of_blocks(int blocks) const {
  FOVEAL_CHECK(blocks * block_tokens_ <= size());
  for (int block = static_cast<int>(digests_.size()) - 1; block < blocks; ++block) {
    const int start = block * block_tokens_;
    digests_.push_back(hash_block(digests_.back(), symbols(start, start + block_tokens_)));
  }
  return digests_[blocks];
}

std::vector<Symbol> TokenChain::symbols(int start, int end) const {
  std::vector<Symbol> symbols(end - start);
  for (int index = start; index < end; ++index) symbols[index - start].token = tokens_[index];
  for (auto run = first_run_past(start); run != runs_.end() && run->start < end; ++run) {
    for (int index = std::max(start, run->start); index < std::min(end, run->end()); ++index) {
      symbols[index - start].row = run->first_row + index - run->start;
      symbols[index - start].media = run->key;
    }
  }
  return symbols;
}

std::vector<MediaRun>::const_iterator TokenChain::first_run_past(int index) const {
  return std::ranges::upper_bound(runs_, index, {}, &MediaRun::end);
}

}  // namespace foveal
