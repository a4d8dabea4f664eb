#pragma once

#include <optional>
#include <string>

#include "chat/output/parsers/answer_writer.h"
#include "chat/output/parsers/tools.h"

namespace foveal {

/// Follows one JSON value far enough to know where it ends. It does not validate.
class JsonExtent {
 public:
  enum class Step {
    kInside,
    kLast,     // The byte ends the value.
    kOutside,  // The value ended before it.
    kBroken,   // The byte starts a tag, so a closing bracket is missing.
  };

  /// Appends a byte of the value to `out`, escaped if the model should have escaped it.
  Step push(char byte, std::string& out);

 private:
  int depth_ = 0;
  bool in_string_ = false;
  bool escaping_ = false;
};

/// Reads one call that is written as a JSON object, with its members in any order. Arguments are
/// passed on as the model wrote them.
class JsonCall {
 public:
  enum class Step {
    kMore,
    kDone,
    kStopped,  // The byte does not belong to a call, and is to be read as what follows.
  };

  /// With `declared`, the object is a call only if it names such a tool and has no unknown member.
  JsonCall(const ToolSignatures* declared, AnswerWriter& out) : declared_(declared), out_(&out) {}

  Step push(char byte);

  /// Whether it has begun a call. If it stops before that, what it has read is text.
  bool is_call() const { return announced_; }

  /// Returns the text read that fits nowhere in the call, such as a member beside the arguments.
  std::string leftover() const;

 private:
  enum class State {
    kBeforeObject,
    kBeforeKey,
    kKey,
    kBeforeColon,
    kBeforeValue,
    kValue,
    kAfterValue
  };
  enum class Member {
    kName,
    kArguments,
    kEnvelope,  // `type` or `id`. They are dropped, as the reply has its own.
    kOther
  };

  Step read_key(char byte);
  Step read_value(char byte);
  bool accept_value();
  Step close();
  void announce();

  const ToolSignatures* declared_;
  AnswerWriter* out_;
  State state_ = State::kBeforeObject;
  Member member_ = Member::kOther;
  JsonExtent extent_;
  std::string value_;  // The key or value being read.
  std::string other_members_;
  std::optional<std::string> name_;
  std::optional<std::string> arguments_;  // Set once complete, to the part not yet written.
  bool announced_ = false;
};

}  // namespace foveal
