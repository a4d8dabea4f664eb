#include "python/tokenizer_calls.h"

#include <nlohmann/json.hpp>

#include "text/template/template_files.h"

namespace foveal::python {

Json describe_tokenizer(const ModelInfo& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  Json described = {{"folder", model.tokenizer_folder.string()},
                    {"named_tokens", read_template_files(model.tokenizer_folder).special_tokens},
                    {"special_ids", Json::array()},
                    {"spellings", Json::array()}};
  Json& special_ids = described["special_ids"];
  Json& spellings = described["spellings"];
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    spellings.push_back(tokenizer.spelling(id));
    if (tokenizer.is_special(id)) special_ids.push_back(id);
  }
  return described;
}

Json encode(const Tokenizer& tokenizer, const Field& arguments) {
  return tokenizer.encode(arguments["text"].text(), arguments["add_special_tokens"].boolean());
}

Json decode(const Tokenizer& tokenizer, const Field& arguments) {
  return tokenizer.decode(arguments["token_ids"].token_ids(),
                          arguments["skip_special_tokens"].boolean());
}

Json render(const ModelInfo& model, CallReader& reader, const Field& arguments) {
  const std::shared_ptr<const Renderer> own = reader.renderer_for(arguments);
  const ChatTemplate* chat_template = own ? own->chat_template() : model.chat_template.get();
  if (!chat_template) throw bad_value("chat_template", "this model has none of its own; give one");
  const Field variables = arguments["variables"];
  return chat_template->render(*variables.object(), variables["continue_final_message"].boolean())
      .text;
}

}  // namespace foveal::python
