#include "isa/avx512.h"

#include "micro/table.h"
