// Reads the file formats one weight at a time, and shares no code with the kernels.
#pragma once

#include "layout.h"

namespace makeway {

double from_half(uint16_t bits);
double weight_at(Type type, const uint8_t* row, int column);

}  // namespace makeway
