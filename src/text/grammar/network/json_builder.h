#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/json.h"
#include "text/grammar/network/network_builder.h"
#include "text/grammar/regular/numbers.h"

namespace foveal {

/// Adds to a network the JSON texts that fit schemas from `enforceable_schema`. Its functions
/// work as NetworkBuilder's do, and throw RequestError.
class JsonBuilder {
 public:
  using NodeId = Network::NodeId;

  /// How a format writes the members of an object. Each function adds one part before `next`.
  struct MemberSyntax {
    std::function<NodeId(const std::string& name, NodeId next)> name;
    std::function<NodeId(const Language& names, NodeId next)> free_name;
    std::function<NodeId(const Json& schema, NodeId next)> value;
    std::function<NodeId(NodeId next)> separator;
  };

  enum class Dialect {
    kJson,
    /// That of Gemma 4's tool calls: strings stand unescaped between two <|"|>, names are bare
    /// where they can be, and an object's named members are sorted.
    kGemma,
  };

  /// `whitespace` is a pattern for what may stand between the parts of JSON.
  JsonBuilder(NetworkBuilder& network, const std::string& whitespace,
              Dialect dialect = Dialect::kJson);

  /// Starts on another schema, in which references are then looked up. It must stay alive.
  void set_root(const Json& root);
  const Json& target_of(const Json& reference) const;

  NodeId value(const Json& schema, NodeId next);

  struct Members {
    NodeId some;  // At least one, and then `next`.
    bool may_be_empty;
  };

  /// The members of an object: named ones in the schema's order, and then any others. They are
  /// counted, so no items may have been counted before in the same call.
  Members members(const Json& schema, const MemberSyntax& syntax, NodeId next);

 private:
  NodeId space(NodeId next);
  NodeId comma(NodeId next);
  NodeId string(const Language& language, NodeId next);
  NodeId free_name(const Language& names, NodeId next);
  std::string spelling_of(const Json& value) const;
  std::string spelling_of_name(const std::string& name) const;
  NodeId typed(const Json& schema, NodeId next);
  NodeId any_rule();
  NodeId referred_rule(const Json& reference);
  NodeId number_rule(const NumberLimits& limits);
  NodeId array_rule(const Json& schema);
  NodeId object_rule(const Json& schema);
  NodeId other_members(const Json& schema, const MemberSyntax& syntax, NodeId next);
  Language name_language(const Json& schema, int depth);

  NetworkBuilder& network_;
  Dialect dialect_;
  const Json* root_ = nullptr;
  bool space_is_optional_ = true;
  NodeId space_rule_ = Network::kDead;
  NodeId any_rule_ = Network::kDead;  // Until it is first needed.
  std::map<std::string, NodeId> referred_rules_;
  std::map<NumberLimits, NodeId> number_rules_;
};

}  // namespace foveal
