// Nearly every change to the bytes of JSON gives a syntax error, and so reaches nothing behind the
// parser. These change the tree instead.

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <string>
#include <string_view>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace foveal::fuzz {
namespace {

// Not foveal's Json, whose instrumented code the linker could then swap for this file's.
using Tree = nlohmann::json;
using Random = std::minstd_rand;

/// An input, split where its JSON starts.
struct Document {
  std::string head;
  Tree tree;
};

std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::optional<Document> read_document(std::string_view input) {
  const size_t start = input.find('{');
  if (start == std::string_view::npos) return std::nullopt;
  Tree tree = Tree::parse(input.substr(start), nullptr, /*allow_exceptions=*/false);
  if (tree.is_discarded()) return std::nullopt;
  return Document{std::string(input.substr(0, start)), std::move(tree)};
}

/// Returns the size, or 0 if it does not fit.
size_t write_document(const Document& document, uint8_t* to, size_t max_size) {
  const std::string text =
      document.head + document.tree.dump(-1, ' ', false, Tree::error_handler_t::ignore);
  if (text.size() > max_size) return 0;
  std::ranges::copy(text, to);
  return text.size();
}

Tree& any_child(Tree& parent, Random& random) {
  return *std::next(parent.begin(), static_cast<ptrdiff_t>(random() % parent.size()));
}

bool has_children(const Tree& node) { return node.is_structured() && !node.empty(); }

/// Walks down at random, so that a long list does not draw all the changes.
Tree& any_node(Tree& root, Random& random) {
  Tree* node = &root;
  while (has_children(*node) && random() % 6 != 0) node = &any_child(*node, random);
  return *node;
}

Tree awkward_value(Random& random) {
  static const Tree values = Tree::parse(R"([
    null, true, false, "", " ", "\u0000", "\n", "é漢😀", [], {}, [[]], [{}], [null], [""], [0], [-1],
    0, 1, -1, 2, 3, 255, 256, 65536, 2147483647, 2147483648, -2147483649, 4294967296,
    9223372036854775807, -9223372036854775808, 18446744073709551615,
    0.5, -0.0, 1.0, 1e-320, 1e-40, 3e9, 1e19, 1e39, 1e308, -1e308])");
  return values[random() % values.size()];
}

std::string mutated(std::string text) {
  const size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

void change_container(Tree& node, Random& random) {
  const auto child = std::next(node.begin(), static_cast<ptrdiff_t>(random() % node.size()));
  Tree copy = *child;
  if (random() % 2 == 0) {
    node.erase(child);
  } else if (node.is_array()) {
    node.insert(node.begin() + static_cast<ptrdiff_t>(random() % node.size()), std::move(copy));
  } else {
    node[mutated(child.key())] = std::move(copy);
  }
}

void change(Tree& root, Random& random) {
  Tree& node = any_node(root, random);
  const auto kind = random() % 8;
  if (kind == 0) {
    node = Tree(any_node(root, random));
  } else if (kind > 2 && has_children(node)) {
    change_container(node, random);
  } else if (kind > 2 && node.is_string()) {
    node = mutated(node);
  } else if (kind > 2 && node.is_boolean()) {
    node = !node;
  } else if (kind > 4 && node.is_number_integer()) {
    node = static_cast<int64_t>(node.get<uint64_t>() + random() % 9 - 4);
  } else {
    node = awkward_value(random);
  }
}

/// Gives `to` a member of `from`, at the same depth and under the same keys where it can.
void graft(Tree& to, Tree& from, Random& random) {
  if (!has_children(from) || to.type() != from.type()) {
    to = from;
    return;
  }
  const auto part = std::next(from.begin(), static_cast<ptrdiff_t>(random() % from.size()));
  if (to.is_object()) {
    graft(to[part.key()], *part, random);
  } else if (to.empty() || random() % 2 == 0) {
    to.push_back(*part);
  } else {
    graft(any_child(to, random), *part, random);
  }
}

}  // namespace
}  // namespace foveal::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  using namespace foveal::fuzz;
  Random random(seed);
  if (auto document = random() % 8 == 0 ? std::nullopt : read_document(text_of(data, size))) {
    change(document->tree, random);
    if (const size_t written = write_document(*document, data, max_size)) return written;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  using namespace foveal::fuzz;
  Random random(seed);
  auto to = read_document(text_of(first, first_size));
  auto from = read_document(text_of(second, second_size));
  if (!to || !from) return 0;
  graft(to->tree, from->tree, random);
  return write_document(*to, out, max_size);
}
