#include "server/api/anthropic/builtin_tools.h"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

namespace foveal {
namespace {

constexpr std::string_view kBashSchema = R"({"type": "object", "properties": {
  "command": {"type": "string", "description": "The command line. Needed unless restart is true."},
  "restart": {"type": "boolean", "description": "Start a new shell in place of this one."}}})";

constexpr std::string_view kEditorSchema = R"({"type": "object", "properties": {
  "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert"]},
  "path": {"type": "string", "description": "The file, or a folder to view."},
  "view_range": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2,
                 "description": "For view: the first and last line, from 1; -1 is the end."},
  "file_text": {"type": "string", "description": "For create: all of the file."},
  "old_str": {"type": "string", "description": "For str_replace: text that occurs exactly once."},
  "new_str": {"type": "string", "description": "For str_replace: what takes its place."},
  "insert_line": {"type": "integer", "description": "For insert: the line to follow, or 0."},
  "insert_text": {"type": "string", "description": "For insert: the new lines."}},
  "required": ["command", "path"]})";

constexpr std::string_view kComputerSchema = R"({"type": "object", "properties": {
  "action": {"type": "string", "enum": ["screenshot", "cursor_position", "mouse_move", "left_click",
             "right_click", "middle_click", "double_click", "left_click_drag", "key", "type"]},
  "coordinate": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2,
                 "description": "x and y, in pixels from the top left."},
  "text": {"type": "string", "description": "What to type, or keys to press, such as ctrl+s."}},
  "required": ["action"]})";

/// What every version after the first adds.
constexpr std::string_view kLaterComputerProperties = R"({
  "start_coordinate": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2,
                       "description": "Where left_click_drag starts."},
  "scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]},
  "scroll_amount": {"type": "integer", "description": "Clicks of the wheel."},
  "duration": {"type": "number", "description": "Seconds, for hold_key and wait."}})";

/// `version` is a date, so later ones sort after it.
Json editor_schema(std::string_view version) {
  Json schema = Json::parse(kEditorSchema);
  Json& properties = schema["properties"];
  if (version < "20250429") properties["command"]["enum"].push_back("undo_edit");
  if (version < "20250728") {
    properties.erase("insert_text");
    properties["new_str"]["description"] = "For str_replace and insert: the new text.";
  }
  return schema;
}

Json memory_schema() {
  Json schema = Json::parse(kEditorSchema);
  Json& properties = schema["properties"];
  for (const char* command : {"delete", "rename"}) properties["command"]["enum"].push_back(command);
  for (const char* key : {"old_path", "new_path"}) {
    properties[key] = {{"type", "string"}, {"description", "For rename, in place of path."}};
  }
  schema["required"] = Json::array({"command"});
  return schema;
}

Json computer_schema(std::string_view version, bool zooms) {
  Json schema = Json::parse(kComputerSchema);
  if (version < "20250124") return schema;
  Json& properties = schema["properties"];
  properties.update(Json::parse(kLaterComputerProperties));
  for (const char* action :
       {"triple_click", "left_mouse_down", "left_mouse_up", "scroll", "hold_key", "wait"}) {
    properties["action"]["enum"].push_back(action);
  }
  if (zooms) {
    properties["action"]["enum"].push_back("zoom");
    properties["region"] = {{"type", "array"},
                            {"items", {{"type", "integer"}}},
                            {"description", "For zoom: left, top, right and bottom."}};
  }
  return schema;
}

}  // namespace

std::optional<Tool> builtin_anthropic_tool(const Field& tool, PromptRequest& request) {
  const std::string_view type = tool["type"].text();
  const size_t cut = type.rfind('_');
  if (cut == std::string_view::npos) return std::nullopt;
  const std::string_view kind = type.substr(0, cut);
  const std::string_view version = type.substr(cut + 1);

  Json schema;
  std::string description;
  if (kind == "bash") {
    schema = Json::parse(kBashSchema);
    description = "Runs a command in a bash shell, which keeps its state between calls.";
  } else if (kind == "text_editor") {
    schema = editor_schema(version);
    description = "Views, creates and edits text files.";
  } else if (kind == "memory") {
    schema = memory_schema();
    description =
        "Keeps notes between conversations, as files under /memories. View that folder before you "
        "start a task.";
  } else if (kind == "computer") {
    schema = computer_schema(version, tool["enable_zoom"].boolean_or(false));
    const int width = tool["display_width_px"].integer();
    description = fmt::format("Uses the mouse and keyboard of a screen of {}x{} pixels.", width,
                              tool["display_height_px"].integer());
  } else {
    return std::nullopt;
  }
  Tool function = parse_flat_tool(tool, Field(request.keep(std::move(schema)), tool.path()));
  if (!function.description) function.description = request.keep(std::move(description));
  return function;
}

}  // namespace foveal
