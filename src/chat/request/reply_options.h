#pragma once

#include <map>
#include <string>
#include <vector>

namespace foveal {

/// A tool of the Responses API, which the model knows as a plain function.
struct DeclaredTool {
  enum class Kind { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  std::string group;  // Its namespace, if any.
  std::string name;
};

/// What a request and the server's flags say about the reply's form.
struct ReplyOptions {
  std::string request_id;  // Empty until the body or the route gives one.
  std::string model;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage_stats = false;
  bool prompt_tokens_details = false;
  bool metrics = false;
  bool is_parsed = false;  // A parser removes markup, so a token may leave its delta empty.
  bool logprobs = false;
  bool prompt_logprobs = false;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  bool return_prompt_text = false;
  bool echo = false;
  std::string role;                                    // Of a chat reply.
  std::string echoed_text;                             // What a chat reply's content starts with.
  std::map<std::string, DeclaredTool> declared_tools;  // By the name that the model calls.
  std::vector<std::string> roles;  // Of a batch of chats: one for each, in place of `role`.
};

}  // namespace foveal
