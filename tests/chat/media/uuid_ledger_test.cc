#include "chat/media/uuid_ledger.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

namespace foveal {
namespace {

Digest numbered_digest(uint32_t number) { return Sha256().add(number).finish(); }

TEST(UuidLedger, ANameWithTwoContentsIsNeverTrustedHoweverLittleIsRemembered) {
  constexpr uint32_t kNames = 200;
  for (const size_t most_names : {size_t{3}, size_t{kNames}}) {
    UuidLedger ledger(most_names);
    std::map<uint32_t, std::set<uint32_t>> sent;
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
    for (int i = 0; i < 1000; ++i) {
      const uint32_t name = random() % kNames;
      const uint32_t content = random() % 8 == 0 ? 1 : 0;
      ledger.bind(numbered_digest(name), numbered_digest(content));
      const bool is_new = sent[name].empty();
      sent[name].insert(content);
      const bool is_in_doubt = ledger.is_in_doubt(numbered_digest(name));
      if (sent[name].size() > 1) {
        ASSERT_TRUE(is_in_doubt);
      } else if (is_new || most_names == kNames) {
        ASSERT_FALSE(is_in_doubt);
      }
    }
  }
}

}  // namespace
}  // namespace foveal
