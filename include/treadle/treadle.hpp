// Everything a program needs: load a model, then call it from any thread.
#pragma once

#include "treadle/detector.hpp"
#include "treadle/dtype.hpp"
#include "treadle/errors.hpp"
#include "treadle/future.hpp"
#include "treadle/io.hpp"
#include "treadle/model.hpp"
#include "treadle/options.hpp"
#include "treadle/pictures.hpp"
#include "treadle/sequence.hpp"
#include "treadle/shape.hpp"
#include "treadle/stats.hpp"
#include "treadle/tensor.hpp"
