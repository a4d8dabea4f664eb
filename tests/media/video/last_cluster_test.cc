#include "media/video/last_cluster.h"

#include <gtest/gtest.h>

#include <string>

namespace foveal {
namespace {

constexpr std::string_view kTwoBlocks = "\xa3\x84wxyz\xa3\x84wxyz";

ClusterEnd end_of_cluster(char size, std::string_view content) {
  return read_last_cluster(std::string("earlier\x1f\x43\xb6\x75") + size + std::string(content));
}

TEST(LastCluster, TellsACutInItsLastBlockFromAnEarlierOne) {
  for (size_t kept = 0; kept <= kTwoBlocks.size(); ++kept) {
    EXPECT_EQ(end_of_cluster('\x8c', kTwoBlocks.substr(0, kept)),
              kept < 8 ? ClusterEnd::kBlocksMissing : ClusterEnd::kLastBlock)
        << kept;
    EXPECT_EQ(end_of_cluster('\xff', kTwoBlocks.substr(0, kept)), ClusterEnd::kLastBlock) << kept;
  }
}

TEST(LastCluster, WhatIsNoBlockIsDamage) {
  EXPECT_EQ(end_of_cluster('\x8c', std::string(12, '\0')), ClusterEnd::kDamaged);
  EXPECT_EQ(end_of_cluster('\x86', kTwoBlocks), ClusterEnd::kDamaged);
  EXPECT_EQ(end_of_cluster('\0', kTwoBlocks), ClusterEnd::kDamaged);
  EXPECT_EQ(read_last_cluster(kTwoBlocks), ClusterEnd::kDamaged);
}

}  // namespace
}  // namespace foveal
