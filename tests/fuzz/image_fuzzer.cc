// An input is a file in any format: this tests our code around each format's library.

#include "media/image/animation.h"
#include "tests/fuzz/pictures.h"

namespace foveal::fuzz {

void test_input(std::string_view input) {
  is_accepted<RequestError>([&] { is_animation(input); });
  checked_decode(input);
}

}  // namespace foveal::fuzz
