#include "treadle/dtype.hpp"

#include <fmt/format.h>

#include <array>

#include "treadle/errors.hpp"

namespace treadle {
namespace {

struct Facts {
  std::string_view name;
  std::size_t size;
};

// In the order of DType.
constexpr std::array<Facts, 15> facts{{{"float32", 4},
                                       {"float16", 2},
                                       {"bfloat16", 2},
                                       {"float64", 8},
                                       {"float8_e4m3fn", 1},
                                       {"float8_e5m2", 1},
                                       {"int8", 1},
                                       {"int16", 2},
                                       {"int32", 4},
                                       {"int64", 8},
                                       {"uint8", 1},
                                       {"uint16", 2},
                                       {"uint32", 4},
                                       {"uint64", 8},
                                       {"bool", 1}}};

}  // namespace

std::size_t size_of(DType dtype) noexcept { return facts[static_cast<std::size_t>(dtype)].size; }

std::string_view name_of(DType dtype) noexcept { return facts[static_cast<std::size_t>(dtype)].name; }

DType dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < facts.size(); ++i) {
    if (facts[i].name == name) return static_cast<DType>(i);
  }
  throw InvalidInput(fmt::format("the element type {} is not one that a model can take", name));
}

}  // namespace treadle
