// Ordinary memory for ggml's tensors, in huge pages where the system has them. A step reads all
// the weights, and with small pages it would wait for the address of every one.
#pragma once

#include "ggml/abi.h"

namespace makeway::ggml {

// The device and the library must outlive the buffer type.
BufferType make_buffer_type(Device* device, const Library* library);

// Counts the changes that no graph made to any buffer whose tensors last, such as a KV cache.
uint64_t outside_writes();

}  // namespace makeway::ggml
