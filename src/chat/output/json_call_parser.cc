// The formats that write a call as a JSON object: Hermes' inside tags, and Llama's bare.

#include <optional>
#include <utility>

#include "chat/output/call_parser.h"
#include "chat/output/json_call.h"
#include "chat/output/markers.h"

namespace foveal {
namespace {

class JsonCallParser : public CallParser {
 public:
  JsonCallParser(bool bare, const ToolSignatures& tools, AnswerWriter& out)
      : bare_(bare), tools_(&tools), out_(&out) {}

  void push(char byte) override {
    if (call_ && read_call(byte)) return;
    if (bare_ && may_open_ && byte == '{') {
      out_->add_text(scanner_.release());
      open("");
      read_call(byte);
    } else if (!(bare_ && after_call_ && (byte == ';' || byte == ','))) {
      read_text(byte);
    }
  }

  void finish(bool /*cut*/) override {
    if (call_) close();
    out_->add_text(scanner_.release());
  }

 private:
  void read_text(char byte) {
    static constexpr std::string_view kTags[] = {marker::kCall, marker::kCallEnd};
    // A closing tag is text unless a call came before it.
    const std::span markers = bare_ ? std::span<const std::string_view>(&marker::kPythonTag, 1)
                                    : std::span(kTags).first(after_call_ ? 2 : 1);
    std::string plain;
    const std::string_view found = scanner_.push(byte, markers, plain);
    out_->add_text(plain);
    if (bare_ && plain.find_first_not_of(kWhiteSpace) != std::string::npos) {
      may_open_ = after_call_ = false;
    }
    if (found == marker::kPythonTag) may_open_ = true;
    if (found == marker::kCall) open(found);
  }

  void open(std::string_view opener) {
    call_.emplace(bare_ ? tools_ : nullptr, *out_);
    withheld_ = opener;
  }

  /// Returns whether the byte was part of the call.
  bool read_call(char byte) {
    const JsonCall::Step step = call_->push(byte);
    if (step != JsonCall::Step::kStopped && !call_->is_call()) withheld_ += byte;
    if (step != JsonCall::Step::kMore) close();
    return step != JsonCall::Step::kStopped;
  }

  void close() {
    may_open_ = after_call_ = call_->is_call();
    if (!call_->is_call()) out_->add_text(withheld_);
    call_.reset();
  }

  bool bare_;
  const ToolSignatures* tools_;
  AnswerWriter* out_;
  MarkerScanner scanner_;
  std::optional<JsonCall> call_;
  std::string withheld_;
  /// A bare call starts the answer, or follows the tag or a call. Other JSON is part of the text.
  bool may_open_ = true;
  bool after_call_ = false;
};

}  // namespace

std::unique_ptr<CallParser> make_json_call_parser(CallFormat format, const ToolSignatures& tools,
                                                  AnswerWriter& out) {
  return std::make_unique<JsonCallParser>(format == CallFormat::kLlamaJson, tools, out);
}

}  // namespace foveal
