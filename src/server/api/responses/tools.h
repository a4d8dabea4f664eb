#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "chat/request/request.h"
#include "server/api/blocks/hosted_tools.h"

namespace foveal {

/// Offers the tools of the Responses API to a model that knows only functions. A member of a
/// namespace is called NAMESPACE__NAME, a custom tool takes its text as the argument "input", and a
/// tool search that the client runs is the function "tool_search". Methods throw RequestError.
class ResponsesTools {
 public:
  static constexpr std::string_view kSearchName = "tool_search";

  /// `request` keeps the text that is made here, and must outlive this object.
  explicit ResponsesTools(PromptRequest& request) : request_(&request) {}

  /// Adds a list, if there is one, and returns the names of its functions. A tool that an earlier
  /// list has declared is replaced.
  std::vector<std::string_view> add(const Field& list);

  /// The function that a call or a `tool_choice` means by its `name` and `namespace`.
  std::string_view function_name(const Field& item) const;

  /// Hands the functions to the conversation, and their declared names to the reply.
  void finish(InferenceRequest& request);

 private:
  void add_tool(const Field& tool, const Field& group, bool opens_group,
                std::vector<std::string_view>& names);
  Tool function_for(const Field& tool, DeclaredTool::Kind kind) const;

  PromptRequest* request_;
  std::vector<Tool> functions_;
  std::map<std::string_view, size_t> places_;  // In `functions_`.
  std::map<std::string, DeclaredTool> declared_;
  HostedTools hosted_;
};

/// The arguments with which a model would have passed `input` to a custom tool.
Json custom_tool_arguments(std::string_view input);

/// The input in a model's call of a custom tool; as much as it has if it was cut off, and all of
/// `arguments` if they are not in the form that was offered.
std::string custom_tool_input(const std::string& arguments);

}  // namespace foveal
