#include "net/url.h"

#include <gtest/gtest.h>

namespace foveal {
namespace {

TEST(Url, TheHostIsTheOneThatWouldBeContacted) {
  EXPECT_EQ(Url::parse("HTTP://Example.TEST:81/a")->host(), "example.test");
  EXPECT_EQ(Url::parse("http://listed.test@other.test/")->host(), "other.test");
  EXPECT_EQ(Url::parse("http://other.test#@listed.test/")->host(), "other.test");
  EXPECT_EQ(Url::parse("http://0x7f.1/")->host(), "127.0.0.1");
  EXPECT_EQ(Url::parse("http://[::1]:8/")->host(), "::1");
}

TEST(Url, OriginsDifferBySchemeAndPortButNotBySpelling) {
  EXPECT_EQ(Url::parse("https://A.test:443/x")->origin(), "https://a.test");
  EXPECT_EQ(Url::parse("http://a.test:443/x")->origin(), "http://a.test:443");
}

TEST(Url, OnlyWellFormedHttpAndHttpsParse) {
  for (const char* text : {"", "a.test/x", "http://", "ftp://a.test/", "file:///x", "http://a b/",
                           "http://a.test:99999/"}) {
    EXPECT_FALSE(Url::parse(text)) << text;
  }
  EXPECT_FALSE(Url::parse(std::string("http://a.test/") + '\0'));
}

TEST(Url, SecretsAreNeitherShownNorCarriedToAnotherHost) {
  const Url url = *Url::parse("https://name:secret@a.test/folder/x?key=secret");
  EXPECT_EQ(url.shown(), R"("https://a.test/folder/x")");
  EXPECT_EQ(Url::parse("https://a.test/x;session=secret")->shown(), R"("https://a.test/x")");
  EXPECT_EQ(url.follow("y")->text(), "https://name:secret@a.test/folder/y");
  EXPECT_EQ(url.follow("//b.test/y")->text(), "https://b.test/y");
  EXPECT_EQ(url.follow("https://b.test/y")->text(), "https://b.test/y");
}

TEST(Url, PercentEscapesRoundTripAndStrayPercentsStay) {
  EXPECT_EQ(percent_encode("refs/pr/1 é"), "refs%2Fpr%2F1%20%C3%A9");
  EXPECT_EQ(percent_decode("refs%2fpr%2F1%20%C3%A9"), "refs/pr/1 é");
  EXPECT_EQ(percent_decode("100%+%zz%-1%4"), "100%+%zz%-1%4");
}

}  // namespace
}  // namespace foveal
