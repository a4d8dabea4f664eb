#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/grammar/network/json_builder.h"

namespace foveal {

/// The text around one argument's name and value.
struct XmlStyle {
  std::string_view opener;
  std::string_view name_end;  // No name may hold it.
  std::string_view value_start;
  std::string_view closer;
};

inline constexpr XmlStyle kQwenXmlStyle{"<parameter=", ">\n", "", "\n</parameter>\n"};
inline constexpr XmlStyle kGlmXmlStyle{"<arg_key>", "</arg_key>", "\n<arg_value>",
                                       "</arg_value>\n"};

/// Adds the arguments of a call in an XML format. A string is bare text and any other value is
/// JSON. A string ends where its closing tag is followed by another argument or by one of
/// `call_ends`, so it may hold any other text. `schema` is the root of `json`. Throws RequestError.
Network::NodeId xml_arguments(const XmlStyle& style, const Json& schema,
                              const std::vector<std::string>& call_ends, JsonBuilder& json,
                              NetworkBuilder& network, Network::NodeId next);

}  // namespace foveal
