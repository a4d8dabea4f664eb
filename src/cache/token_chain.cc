#include "cache/token_chain.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

// Domain separation: the first byte of each hash, so that no salt can collide with a block.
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
    : TokenChain(std::make_shared<SharedPrompt>(
          SharedPrompt{.tokens = std::move(tokens),
                       .runs = std::move(runs),
                       .block_tokens = block_tokens,
                       .digests = {Sha256().add(Domain::kSalt).add_bytes(salt).finish()}})) {}

TokenChain::TokenChain(std::shared_ptr<SharedPrompt> prompt)
    : prompt_(std::move(prompt)),
      prompt_tokens_(static_cast<int>(prompt_->tokens.size())),
      block_tokens_(prompt_->block_tokens) {}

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
  return run != prompt_->runs.end() && run->bidirectional ? std::min(length, run->start) : length;
}

const Digest& TokenChain::digest_of_blocks(int blocks) const {
  FOVEAL_CHECK(blocks * block_tokens_ <= size());
  std::vector<Digest>& shared = prompt_->digests;
  for (int block = static_cast<int>(shared.size() + output_digests_.size()) - 1; block < blocks;
       ++block) {
    const int end = (block + 1) * block_tokens_;
    const Digest& parent = output_digests_.empty() ? shared.back() : output_digests_.back();
    const Digest digest = hash_block(parent, symbols(end - block_tokens_, end));
    (end <= prompt_tokens_ ? shared : output_digests_).push_back(digest);
  }
  return blocks < std::ssize(shared) ? shared[blocks] : output_digests_[blocks - shared.size()];
}

std::vector<Symbol> TokenChain::symbols(int start, int end) const {
  std::vector<Symbol> symbols(end - start);
  for (int index = start; index < end; ++index) symbols[index - start].token = (*this)[index];
  for (auto run = first_run_past(start); run != prompt_->runs.end() && run->start < end; ++run) {
    for (int index = std::max(start, run->start); index < std::min(end, run->end()); ++index) {
      symbols[index - start].row = run->first_row + index - run->start;
      symbols[index - start].media = run->key;
    }
  }
  return symbols;
}

std::vector<MediaRun>::const_iterator TokenChain::first_run_past(int index) const {
  return std::ranges::upper_bound(std::as_const(prompt_->runs), index, {}, &MediaRun::end);
}

}  // namespace foveal
