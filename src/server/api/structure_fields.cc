#include "server/api/structure_fields.h"

#include <span>
#include <utility>

#include "chat/request/json_parser.h"

namespace foveal {
namespace {

/// JSON may be sent as itself or as text.
std::string json_text_of(const Field& field) {
  if (field.is_text()) return std::string(field.text());
  if (!field.is_object()) throw field.mismatch("an object, or a string that holds one");
  return field.dump();
}

bool is_same_schema(const Field& a, const Field& b) {
  const auto value_of = [](const Field& field) {
    return parse_json_object(json_text_of(field), field.path());
  };
  const auto first = value_of(a);
  const auto second = value_of(b);
  return Field(*first, "").dump() == Field(*second, "").dump();
}

GrammarSpec spec_of(const ConstraintField& constraint) {
  using Kind = GrammarSpec::Kind;
  const auto& [kind, field] = constraint;
  GrammarSpec spec{.kind = kind};
  if (kind == Kind::kJsonSchema || kind == Kind::kStructuralTag) spec.text = json_text_of(field);
  if (kind == Kind::kRegex || kind == Kind::kEbnf) spec.text = field.text();
  if (kind == Kind::kChoice) {
    if (field.size() == 0) throw bad_value(field.path(), "must hold at least one string");
    for (size_t i = 0; i < field.size(); ++i) spec.choices.emplace_back(field.item(i).text());
  }
  return spec;
}

std::optional<ConstraintField> read_response_format(const Field& format) {
  if (!format) return std::nullopt;
  const Field type = format["type"];
  if (type.text() == "structural_tag") {
    throw bad_value(type.path(),
                    "foveal does not support a structural tag here; send it as "
                    "structured_outputs.structural_tag");
  }
  if (type.one_of({"text", "json_object", "json_schema"}) == "text") return std::nullopt;
  if (type.text() == "json_object") return ConstraintField{GrammarSpec::Kind::kJsonObject, format};
  const Field description = format["json_schema"];
  if (!description) throw description.mismatch("an object with a schema");
  return ConstraintField{GrammarSpec::Kind::kJsonSchema, description["schema"]};
}

/// Every constraint that a request states. The fields of `guided` may be absent.
std::vector<ConstraintField> read_constraints(const Field& outputs,
                                              std::span<const ConstraintField> guided,
                                              const std::optional<ConstraintField>& format) {
  using Kind = GrammarSpec::Kind;
  std::vector<ConstraintField> constraints = {{Kind::kJsonSchema, outputs["json"]},
                                              {Kind::kRegex, outputs["regex"]},
                                              {Kind::kChoice, outputs["choice"]},
                                              {Kind::kEbnf, outputs["grammar"]},
                                              {Kind::kStructuralTag, outputs["structural_tag"]}};
  constraints.insert(constraints.end(), guided.begin(), guided.end());
  std::erase_if(constraints, [](const ConstraintField& constraint) { return !constraint.field; });
  if (const Field any_object = outputs["json_object"]; any_object.boolean_or(false)) {
    constraints.push_back({Kind::kJsonObject, any_object});
  }
  // Clients send a JSON format beside a schema of vLLM's own. That is one constraint if the format
  // is any object, or the same schema.
  if (format) {
    const bool has_schema = constraints.size() == 1 && constraints[0].kind == Kind::kJsonSchema;
    if (has_schema && format->kind == Kind::kJsonObject) return constraints;
    if (has_schema && is_same_schema(constraints[0].field, format->field)) constraints.clear();
    constraints.push_back(*format);
  }
  return constraints;
}

void constrain_output(const Field& outputs, std::span<const ConstraintField> guided,
                      const std::optional<ConstraintField>& format, GenerationParams& params) {
  const std::vector<ConstraintField> constraints = read_constraints(outputs, guided, format);
  if (constraints.size() > 1) {
    throw bad_value(constraints[1].field.path(),
                    "cannot be sent together with {}; an output takes one constraint",
                    constraints[0].field.path());
  }
  if (constraints.empty()) {
    for (const auto& [key, value] : outputs.members()) {
      if (!value || value.equals("false")) continue;
      throw bad_value(outputs.path(),
                      "must have one of json, regex, choice, grammar, json_object and "
                      "structural_tag");
    }
    return;
  }

  GrammarSpec spec = spec_of(constraints[0]);
  spec.disable_any_whitespace = outputs["disable_any_whitespace"].boolean_or(false);
  // Only checked: a grammar adds no property that its schema does not allow.
  outputs["disable_additional_properties"].boolean_or(false);
  spec.whitespace_pattern = outputs["whitespace_pattern"].optional_text();
  params.structured_output = std::move(spec);
  params.names.structured_output = constraints[0].field.path();
}

}  // namespace

void read_structured_outputs(Body& body, const std::optional<ConstraintField>& format,
                             GenerationParams& params) {
  constrain_output(body["structured_outputs"], {}, format, params);
}

void read_structure_fields(Body& body, GenerationParams& params) {
  using Kind = GrammarSpec::Kind;
  const ConstraintField guided[] = {{Kind::kJsonSchema, body["guided_json"]},
                                    {Kind::kRegex, body["guided_regex"]},
                                    {Kind::kChoice, body["guided_choice"]},
                                    {Kind::kEbnf, body["guided_grammar"]},
                                    {Kind::kStructuralTag, body["structural_tag"]}};
  constrain_output(body["structured_outputs"], guided,
                   read_response_format(body["response_format"]), params);
  const Field pattern = body["guided_whitespace_pattern"];
  if (auto& spec = params.structured_output; spec && !spec->whitespace_pattern) {
    spec->whitespace_pattern = pattern.optional_text();
  }
  body["guided_decoding_backend"];  // Ignored: every back end is to give the same answers.
}

}  // namespace foveal
