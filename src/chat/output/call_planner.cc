#include "chat/output/call_planner.h"

#include <algorithm>

#include "chat/output/parser_names.h"

namespace foveal {
namespace {

/// The tools that may be called.
std::vector<Tool> chosen_tools(const ToolChoice& choice, const PromptRequest& request) {
  std::vector<Tool> tools;
  if (request.conversation && request.conversation->tools) {
    tools = parse_tools(Field(*request.conversation->tools, "tools"));
  }
  if (tools.empty()) throw bad_value("tool_choice", "asks for a call, but there are no tools");
  if (choice.mode != ToolChoice::Mode::kNamed) return tools;
  const auto named = std::ranges::find(tools, choice.name, &Tool::name);
  if (named == tools.end()) {
    throw bad_value("tool_choice", "names the function {}, which is not among the tools",
                    quote(choice.name));
  }
  return {*named};
}

/// Nothing for a schema that says nothing. A tool without one takes no arguments.
std::optional<std::string> schema_of(const Tool& tool) {
  if (!tool.parameters) return R"({"type":"object","properties":{},"additionalProperties":false})";
  if (const Field type = tool.parameters["type"]; type.is_text()) type.one_of({"object"});
  if (tool.parameters.equals("{}")) return std::nullopt;
  return tool.parameters.dump();
}

}  // namespace

CallPlanner::CallPlanner(const ModelInfo& model, const OutputOptions& options)
    : options_(&options) {
  if (!options.tool_call_parser.empty()) {
    format_ = call_format_named(options.tool_call_parser);
    parser_flag_ = "--tool-call-parser " + options.tool_call_parser;
    return;
  }
  parser_flag_ = tool_parser_advice(model);
  if (options.enable_auto_tool_choice) {
    throw LoadError("--enable-auto-tool-choice needs {}", parser_flag_);
  }
}

void CallPlanner::plan(GenerationParams& params, const PromptRequest& request,
                       OutputPlan& plan) const {
  const ToolChoice& choice = params.tool_choice;
  const std::vector<Tool> tools = chosen_tools(choice, request);
  check_flags(choice.mode);
  plan.syntax.calls = format_;
  plan.syntax.parallel_calls = choice.parallel && choice.mode != ToolChoice::Mode::kNamed;
  plan.syntax.tools = ToolSignatures(tools);

  std::optional<GrammarSpec>& spec = params.structured_output;
  CallGrammar grammar{.format = *format_, .parallel = plan.syntax.parallel_calls};
  if (!choice.is_forced()) {
    const bool asks_for_grammar =
        options_->enforce_strict_tool_calling &&
        (options_->tool_strict_level != OutputOptions::StrictLevel::kDefault ||
         std::ranges::any_of(tools, [](const Tool& tool) { return tool.strict == true; }));
    if (spec ? !describes_json(*spec) : !asks_for_grammar) return;
    grammar.free_text = !spec;
    grammar.alternative = spec;
  }

  // A forced call is held to its schema even if the tool does not ask for that, where it can be.
  CallGrammar fallback = grammar;
  bool needs_fallback = false;
  for (const Tool& tool : tools) {
    const bool strict = is_strict(tool);
    const bool held = strict || (choice.is_forced() && tool.strict != false);
    const std::optional<std::string> schema = held ? schema_of(tool) : std::nullopt;
    grammar.functions.push_back({std::string(tool.name), schema});
    fallback.functions.push_back({std::string(tool.name), strict ? schema : std::nullopt});
    needs_fallback |= held && !strict;
  }
  plan.call_grammars = OutputPlan::CallGrammars{.answer = grammar.alternative};
  if (needs_fallback) plan.call_grammars->fallback = fallback.spec();
  spec = grammar.spec();
}

void CallPlanner::check_flags(ToolChoice::Mode mode) const {
  const bool lacks_auto = mode == ToolChoice::Mode::kAuto && !options_->enable_auto_tool_choice;
  if (format_ && !lacks_auto) return;
  throw bad_value("tool_choice",
                  "tool calls need foveal to be started with {}{}; or set it to \"none\" to only "
                  "show the tools to the model",
                  lacks_auto ? "--enable-auto-tool-choice " : "", parser_flag_);
}

bool CallPlanner::is_strict(const Tool& tool) const {
  return tool.strict == true ||
         options_->tool_strict_level == OutputOptions::StrictLevel::kParameter;
}

}  // namespace foveal
