// Has a Shape cross to and from Python as a list. Every file that passes one needs this.
#pragma once

#include <nanobind/stl/vector.h>

#include "treadle/shape.hpp"

template <>
struct nanobind::detail::type_caster<treadle::Shape> : list_caster<treadle::Shape, std::int64_t> {};
