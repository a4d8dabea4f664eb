// The formats that write a call as a JSON object: Hermes' inside tags, and Llama's bare.

#include <optional>
#include <utility>

#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/json_call.h"
#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

/// What the two formats share: reading one object, and giving it back as text if it is no call.
class JsonCallParser : public CallParser {
 public:
  void push(char byte) final {
    if (!call_ || !read_call(byte)) read_text(byte);
  }

  void finish(bool cut) final {
    if (call_) close();
    // Drop the partial closing tag of a complete call, where the output was cut inside it.
    if (cut && after_call_ && scanner_.withheld().starts_with("</")) return;
    out_->add_text(std::exchange(withheld_, {}) + scanner_.release());
  }

 protected:
  JsonCallParser(bool held, AnswerWriter& out) : held_(held), out_(&out) {}

  virtual void read_text(char byte) = 0;
  virtual void on_close(bool was_call) = 0;

  /// Returns whether the byte was part of the call.
  bool read_call(char byte) {
    const JsonCall::Step step = call_->push(byte);
    if (step != JsonCall::Step::kStopped && !call_->is_call()) withheld_ += byte;
    if (step != JsonCall::Step::kMore) close();
    return step != JsonCall::Step::kStopped;
  }

  void close() {
    const bool was_call = call_->is_call();
    out_->add_text(was_call ? call_->leftover() : withheld_);
    withheld_.clear();
    call_.reset();
    on_close(was_call);
  }

  bool held_;
  AnswerWriter* out_;
  MarkerScanner scanner_;
  std::optional<JsonCall> call_;
  std::string withheld_;     // The markup of what is not yet known to be a call.
  bool after_call_ = false;  // Only white space has followed the last call.
};

class HermesCallParser : public JsonCallParser {
 public:
  HermesCallParser(bool held, AnswerWriter& out) : JsonCallParser(held, out) {}

 private:
  void read_text(char byte) override {
    const std::string_view tags[] = {held_ ? "<tool_call>\n" : marker::kCall, marker::kCallEnd};
    std::string plain;
    const std::string_view found = scanner_.push(byte, tags, plain);
    out_->add_text(plain);
    after_call_ &= is_blank(plain);
    if (found.empty()) return;

    const bool closes_call = std::exchange(after_call_, false) && found == marker::kCallEnd;
    if (closes_call) return out_->close_markup();
    if (found == marker::kCallEnd || (!held_ && out_->is_in_code())) return out_->add_text(found);
    call_.emplace(nullptr, *out_);
    withheld_ = found;
  }

  void on_close(bool was_call) override { after_call_ = was_call; }
};

/// A bare call starts the answer, or follows `<|python_tag|>` or a call. Other JSON is text.
class LlamaCallParser : public JsonCallParser {
 public:
  LlamaCallParser(const ToolSignatures& tools, bool held, AnswerWriter& out)
      : JsonCallParser(held, out), tools_(&tools) {}

 private:
  void read_text(char byte) override {
    if (after_call_ && (byte == ';' || byte == ',') && scanner_.withheld().empty()) {
      after_call_ = false;
      return;
    }
    // Under a grammar every call starts with `{"name": `; any other object is unconstrained text.
    const std::string_view tags[] = {marker::kPythonTag, held_ ? "{\"name\": " : "{"};
    std::string plain;
    const std::string_view found = scanner_.push(byte, tags, plain);
    if (!is_blank(plain)) {
      may_open_ = after_call_ = false;
      plain.insert(0, std::exchange(withheld_, {}));
    }
    if (withheld_.empty()) {
      out_->add_text(plain);
    } else {
      withheld_ += plain;
    }

    if (found == marker::kPythonTag) {
      out_->add_text(std::exchange(withheld_, found));
      may_open_ = held_ || !out_->is_in_code();
    } else if (!found.empty() && may_open_) {
      call_.emplace(tools_, *out_);
      for (const char each : found) read_call(each);
    } else if (!found.empty()) {
      out_->add_text(std::exchange(withheld_, {}).append(found));
    }
  }

  void on_close(bool was_call) override {
    may_open_ = after_call_ = was_call;
    if (was_call) out_->close_markup();
  }

  const ToolSignatures* tools_;
  bool may_open_ = true;
};

}  // namespace

std::unique_ptr<CallParser> make_json_call_parser(CallFormat format, const ToolSignatures& tools,
                                                  bool held, AnswerWriter& out) {
  if (format == CallFormat::kHermes) return std::make_unique<HermesCallParser>(held, out);
  return std::make_unique<LlamaCallParser>(tools, held, out);
}

}  // namespace foveal
