#include "text/jinja/text_builder.h"

#include <utility>

#include "text/jinja/arena.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {
namespace {

/// The Arena's Provenance, with one more record paid for. Null if none is kept.
Provenance* provenance_with_room() {
  Arena& arena = Arena::current();
  if (arena.provenance()) arena.charge(Provenance::kBytesPerCopy);
  return arena.provenance();
}

}  // namespace

void TextBuilder::write(std::string_view text) {
  check_text_size(text_.size() + text.size());
  spend_bytes(text.size());
  text_ += text;
}

void TextBuilder::append(std::string_view text, std::string_view source) {
  const size_t offset = text_.size();
  write(text);
  if (!text.empty() && provenance_with_room()) pieces_.push_back({source, offset, text.size()});
}

Value TextBuilder::finish(Value::Type type) const {
  const Value value = Value::copy(text_, type);
  record_at(address_of(value.as_string()));
  return value;
}

std::string TextBuilder::finish_output() && {
  record_at(Provenance::kOutput);
  return std::move(text_);
}

void TextBuilder::record_at(uintptr_t address) const {
  for (const Provenance::Copy& piece : pieces_) {
    Arena::current().provenance()->add_copy({piece.source, address + piece.address, piece.size});
  }
}

Value respelled(std::string_view text, std::string_view source, Value::Type type) {
  const Value value = Value::copy(text, type);
  record_copy(value.as_string(), source);
  return value;
}

void record_copy(std::string_view copy, std::string_view source) {
  if (copy.empty()) return;
  if (Provenance* provenance = provenance_with_room()) {
    provenance->add_copy({source, address_of(copy), copy.size()});
  }
}

void record_markup(std::string_view markup) {
  if (strip_left(markup).empty()) return;  // White space is never missed.
  if (Provenance* provenance = provenance_with_room()) provenance->add_markup(markup);
}

}  // namespace foveal::jinja
