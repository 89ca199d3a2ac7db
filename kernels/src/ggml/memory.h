// Ordinary memory for ggml's tensors, in huge pages where the system has them. A step reads all
// the weights, and with small pages it would wait for the address of every one.
#pragma once

#include "ggml/abi.h"

namespace makeway::ggml {

// Both must outlive it.
BufferType make_buffer_type(Device* device, const Library* library);

}  // namespace makeway::ggml
