#include "chat/output/parsers/call_planner.h"

#include <algorithm>
#include <utility>

#include "chat/output/parsers/parser_names.h"

namespace foveal {
namespace {

/// The tools that may be called.
std::vector<Tool> chosen_tools(const ToolChoice& choice, const PromptRequest& request) {
  if (!request.conversation || request.conversation->tools.empty()) {
    throw bad_value(choice.field, "asks for a call, but there are no tools");
  }
  const std::vector<Tool>& tools = request.conversation->tools;
  if (choice.mode != ToolChoice::Mode::kNamed) return tools;
  const auto named = std::ranges::find(tools, choice.name, &Tool::name);
  if (named == tools.end()) {
    throw bad_value(choice.field, "names the function {}, which is not among the tools",
                    quote(choice.name));
  }
  return {*named};
}

/// Nothing for a schema that says nothing. A tool without one takes no arguments.
std::optional<std::string> schema_of(const Tool& tool) {
  if (!tool.parameters) return R"({"type":"object","properties":{},"additionalProperties":false})";
  if (const Field type = tool.parameters["type"]; type.is_text()) type.one_of({"object"});
  if (tool.parameters.equals("{}")) return std::nullopt;
  std::string schema = tool.parameters.dump();
  // Arguments are an object, even if the schema does not say so.
  constexpr std::string_view kTypeSources[] = {"type", "$ref", "allOf", "anyOf", "oneOf"};
  if (std::ranges::none_of(kTypeSources, [&](auto key) { return bool(tool.parameters[key]); })) {
    schema.insert(schema.rfind('}'), R"(,"type":"object")");
  }
  return schema;
}

bool has_strict(const std::vector<Tool>& tools) {
  return std::ranges::any_of(tools, [](const Tool& tool) { return tool.strict == true; });
}

/// A protocol's own format, such as `response_format`, is about the text of a reply, of which a
/// forced call leaves none. vLLM's fields are about all that the model writes.
void require_only_a_text_format(const std::string& field) {
  if (!field.starts_with("structur") && !field.starts_with("guided_")) return;
  throw bad_value(
      field,
      "cannot hold together with a tool_choice that forces a call; leave out one or the "
      "other");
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
  check_flags(choice);
  plan.syntax.calls = format_;
  plan.syntax.parallel_calls = choice.parallel && choice.mode != ToolChoice::Mode::kNamed;
  plan.syntax.tools = ToolSignatures(tools);

  std::optional<GrammarSpec>& spec = params.structured_output;
  CallGrammar grammar{.format = *format_, .parallel = plan.syntax.parallel_calls};
  OutputPlan::CallGrammars parts{.answer = spec};
  if (choice.is_forced()) {
    if (spec) require_only_a_text_format(params.names.structured_output);
  } else {
    const bool asks_for_grammar =
        options_->enforce_strict_tool_calling &&
        (options_->tool_strict_level != OutputOptions::StrictLevel::kDefault || has_strict(tools));
    if (spec && describes_json(*spec)) {
      grammar.alternative = spec;
    } else if (asks_for_grammar) {
      grammar.free_text = true;
      parts.answer_binds_calls = spec.has_value();
    } else {
      return;
    }
  }

  // A forced call is held to its schema unless the tool says `strict: false`.
  for (const Tool& tool : tools) {
    const bool strict = is_strict(tool);
    const bool held = strict || (choice.is_forced() && tool.strict != false);
    grammar.functions.push_back({std::string(tool.name), held ? schema_of(tool) : std::nullopt});
    parts.holds_lax_tools |= held && !strict;
  }
  plan.call_grammars = std::move(parts);
  spec = grammar.spec();
}

void CallPlanner::check_flags(const ToolChoice& choice) const {
  const bool lacks_auto =
      choice.mode == ToolChoice::Mode::kAuto && !options_->enable_auto_tool_choice;
  if (format_ && !lacks_auto) return;
  throw bad_value(choice.field,
                  "tool calls need foveal to be started with {}{}; or set it to \"none\" to only "
                  "show the tools to the model",
                  lacks_auto ? "--enable-auto-tool-choice " : "", parser_flag_);
}

bool CallPlanner::is_strict(const Tool& tool) const {
  return tool.strict == true ||
         options_->tool_strict_level == OutputOptions::StrictLevel::kParameter;
}

}  // namespace foveal
