#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "ops/weight.h"

namespace foveal {

/// The base of every op that a back end makes at load, because it holds weights or state. Each
/// op's header provides these, so that the dry run and the kernel check need not know the op:
///
///  - `Spec`, from which it is made. `Spec::Interface` is the op's class.
///  - `Spec::operator==`, defaulted. The kernel check runs once for all specs that are equal.
///  - `Spec::describe()`, its name in the log and in `foveal doctor`.
///  - `Spec::weights()`, which the dry run adds up. Vectors of a head's size may be left out.
///  - `Idle`, a form of the op that does nothing, for the dry run. (Linear has none: the dry run
///    brings its own, which records output types.)
class Op {
 public:
  virtual ~Op() = default;
};

/// Joins text and numbers into a description. nvcc reads these headers, so they avoid fmt.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// An optional part of a description: a comma and `parts` if it applies, or else nothing.
template <class... Parts>
std::string remark(bool applies, const Parts&... parts) {
  return applies ? concat(", ", parts...) : "";
}

}  // namespace foveal
