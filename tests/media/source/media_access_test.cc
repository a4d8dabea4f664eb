#include <gtest/gtest.h>

#include "media/source/media_source.h"

namespace foveal {
namespace {

TEST(MediaAccess, OnlyTheOwnerOfTheMachineReachesPrivateHostsUnasked) {
  EXPECT_EQ(allowed_reach({.allow_private_hosts = false}, "a.test"), AddressClass::kPublic);
  EXPECT_EQ(allowed_reach({.allow_private_hosts = true}, "a.test"), AddressClass::kPrivate);
}

TEST(MediaAccess, ANamedHostMayBeAnywhereAndAStarIsEveryPublicOne) {
  for (const bool allow_private_hosts : {false, true}) {
    MediaAccess access{.domains = {"A.test", "[::1]"}, .allow_private_hosts = allow_private_hosts};
    EXPECT_EQ(allowed_reach(access, "b.test"), std::nullopt);
    access.domains.emplace_back("*");
    EXPECT_EQ(allowed_reach(access, "a.test"), AddressClass::kLinkLocal);
    EXPECT_EQ(allowed_reach(access, "::1"), AddressClass::kLinkLocal);
    EXPECT_EQ(allowed_reach(access, "b.test"), AddressClass::kPublic);
    EXPECT_EQ(allowed_reach(access, "*"), AddressClass::kPublic);
  }
}

}  // namespace
}  // namespace foveal
