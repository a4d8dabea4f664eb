#include "chat/output/parsers/answer_writer.h"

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
  if (closing_tag_.empty()) return add_plain(text);
  for (const char byte : text) {
    std::string plain;
    const std::string_view found = scanner_.push(byte, {&closing_tag_, 1}, plain);
    ending_ += plain;
    if (!ending_.starts_with(closing_tag_) || !is_blank(plain) || !found.empty()) {
      add_plain(std::exchange(ending_, found));
    }
  }
}

void AnswerWriter::add_plain(std::string_view text) {
  for (const char byte : text) {
    code_.push(byte);
    if (max_calls_ > 0 && is_white_space(byte)) {
      space_ += byte;
      continue;
    }
    if (over_) return;
    if (has_text_ || !after_call_) text_ += space_;
    space_.clear();
    text_ += byte;
    has_text_ = true;
    after_call_ = false;
  }
}

void AnswerWriter::begin_call(std::string name) {
  end_text();
  space_.clear();
  after_call_ = true;
  close_markup();
  if (over_) return;
  in_call_ = true;
  pieces_.push_back({.index = calls_++, .id = new_call_id(), .name = std::move(name)});
}

void AnswerWriter::add_arguments(std::string_view piece) {
  if (over_ || piece.empty()) return;
  if (pieces_.empty()) pieces_.push_back({.index = calls_ - 1});
  pieces_.back().arguments += piece;
}

void AnswerWriter::end_call() {
  if (!over_ && std::exchange(in_call_, false)) ++whole_calls_;
}

void AnswerWriter::close_markup() { over_ = calls_ > 0 && calls_ == max_calls_; }

void AnswerWriter::finish() {
  end_text();
  if (!after_call_) text_ += space_;
  space_.clear();
}

void AnswerWriter::end_text() {
  if (!scanner_.withheld().empty()) add_plain(ending_ + scanner_.release());
  ending_.clear();
}

void AnswerWriter::take(ChoiceDelta& delta) {
  delta.text = std::exchange(text_, {});
  delta.tool_calls = std::exchange(pieces_, {});
}

}  // namespace foveal
