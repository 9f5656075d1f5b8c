#include "treadle/io.hpp"

#include <fmt/format.h>

#include "core/signature.hpp"
#include "treadle/errors.hpp"

namespace treadle {

const Tensor& Outputs::operator[](std::size_t position) const {
  if (position >= size()) throw InvalidInput(fmt::format("there is no output {}: there are {}", position, size()));
  return tensors_[position];
}

const Tensor& Outputs::operator[](std::string_view name) const {
  if (!specs_) throw InvalidInput("there are no outputs");
  return tensors_[position_of(*specs_, name, "output")];
}

const std::string& Outputs::name(std::size_t position) const {
  std::ignore = (*this)[position];
  return (*specs_)[position].name;
}

}  // namespace treadle
