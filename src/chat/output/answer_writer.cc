#include "chat/output/answer_writer.h"

#include <fmt/format.h>

#include <atomic>
#include <random>
#include <utility>

#include "base/random.h"

namespace foveal {
namespace {

std::string new_call_id() {
  static const uint64_t key = uint64_t{std::random_device()()} << 32 | std::random_device()();
  static std::atomic<uint64_t> count = 0;
  return fmt::format("chatcmpl-tool-{:016x}", random_bits(key, count++));
}

}  // namespace

void AnswerWriter::add_text(std::string_view text) {
  std::string plain;
  for (const char byte : text) scanner_.push(byte, dropped_, plain);
  add_plain(plain);
}

void AnswerWriter::add_plain(std::string_view text) {
  for (const char byte : text) {
    if (max_calls_ > 0 && is_white_space(byte)) {
      space_ += byte;
      continue;
    }
    if (has_text_ || !after_call_) text_ += space_;
    space_.clear();
    text_ += byte;
    has_text_ = true;
    after_call_ = false;
  }
}

void AnswerWriter::begin_call(std::string name) {
  add_plain(scanner_.release());
  space_.clear();
  after_call_ = true;
  if (calls_ == max_calls_) return;
  in_call_ = true;
  pieces_.push_back({.index = calls_++, .id = new_call_id(), .name = std::move(name)});
}

void AnswerWriter::add_arguments(std::string_view piece) {
  if (!in_call_ || piece.empty()) return;
  if (pieces_.empty()) pieces_.push_back({.index = calls_ - 1});
  pieces_.back().arguments += piece;
}

void AnswerWriter::end_call() { in_call_ = false; }

void AnswerWriter::finish() {
  add_plain(scanner_.release());
  if (!after_call_) text_ += space_;
  space_.clear();
}

void AnswerWriter::take(ChoiceDelta& delta) {
  delta.text = std::exchange(text_, {});
  delta.tool_calls = std::exchange(pieces_, {});
}

}  // namespace foveal
