#include "server/api/responses/item_references.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/system.h"
#include "chat/request/json_parser.h"
#include "chat/request/messages.h"

namespace foveal {

std::shared_ptr<const Json> resolve_item_references(const Field& input, ResponseStore& store,
                                                    const std::string& caller,
                                                    std::string_view remedy) {
  if (!input.is_list()) return nullptr;
  check_message_count(input.size(), input.path());
  std::map<size_t, std::string> resolved;    // Items as JSON, by their place in `input`.
  std::map<std::string, std::string> known;  // Those of the responses in `opened`, by id.
  std::set<std::string> opened;
  uint64_t bytes = 0;
  for (size_t i = 0; i < input.size(); ++i) {
    const Field item = input.item(i);
    if (!is_item_reference(item)) continue;
    // An item's id is its kind, its response's request id and its index, joined by underscores.
    const std::string id(item["id"].text());
    const size_t start = id.find('_') + 1;
    const std::string response_id = "resp_" + id.substr(start, id.rfind('_') - start);
    const auto response =
        opened.insert(response_id).second ? store.find(caller, response_id) : nullptr;
    if (const StoredResponse::Text output = response ? response->output() : nullptr) {
      const auto json = parse_json_object(fmt::format(R"({{"items":{}}})", *output), item.path());
      for (const Json& each : json->at("items"))
        known[each.at("id").get<std::string>()] = each.dump();
    }
    const auto found = known.find(id);
    if (found == known.end()) {
      throw RequestError(RequestError::Kind::kNotFound, item.path(),
                         "the item {} was not found: {}; send the item itself, which clients do "
                         "when store is false",
                         quote(id), remedy);
    }
    bytes += found->second.size();
    if (bytes > store.max_conversation_bytes()) {
      throw bad_value(item.path(), "the references up to here stand for over {}; send fewer",
                      format_bytes(store.max_conversation_bytes()));
    }
    resolved[i] = found->second;
  }
  if (resolved.empty()) return nullptr;

  std::string text = R"({"items":[)";
  for (size_t i = 0; i < input.size(); ++i) {
    const Field item = input.item(i);
    if (!item) throw item.mismatch("an object");
    text.append(i == 0 ? "" : ",").append(resolved.contains(i) ? resolved[i] : item.dump());
  }
  text += "]}";
  auto json = parse_json_object(std::move(text), input.path());
  const Json* const list = &json->at("items");
  return {std::move(json), list};
}

}  // namespace foveal
