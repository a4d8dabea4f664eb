#include "text/grammar/joint_grammar.h"

#include <utility>
#include <vector>

namespace foveal {
namespace {

class JointMatcher final : public GrammarMatcher {
 public:
  JointMatcher(const Grammar& first, const Grammar& second)
      : first_(first.start()), second_(second.start()) {}

  void fill(std::span<uint32_t> mask) override {
    other_mask_.resize(mask.size());
    first_->fill(mask);
    second_->fill(other_mask_);
    for (size_t i = 0; i < mask.size(); ++i) mask[i] &= is_alive_ ? other_mask_[i] : 0;
  }

  bool accept(TokenId token) override {
    is_alive_ = is_alive_ && first_->accept(token) && second_->accept(token);
    return is_alive_;
  }

  bool is_complete() const override {
    return is_alive_ && first_->is_complete() && second_->is_complete();
  }

 private:
  std::unique_ptr<GrammarMatcher> first_;
  std::unique_ptr<GrammarMatcher> second_;
  std::vector<uint32_t> other_mask_;
  bool is_alive_ = true;
};

class JointGrammar final : public Grammar {
 public:
  JointGrammar(std::shared_ptr<const Grammar> first, std::shared_ptr<const Grammar> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  std::unique_ptr<GrammarMatcher> start() const override {
    return std::make_unique<JointMatcher>(*first_, *second_);
  }
  size_t memory_bytes() const override { return first_->memory_bytes() + second_->memory_bytes(); }

 private:
  std::shared_ptr<const Grammar> first_;
  std::shared_ptr<const Grammar> second_;
};

}  // namespace

std::shared_ptr<const Grammar> joint_grammar(std::shared_ptr<const Grammar> first,
                                             std::shared_ptr<const Grammar> second) {
  return std::make_shared<JointGrammar>(std::move(first), std::move(second));
}

}  // namespace foveal
