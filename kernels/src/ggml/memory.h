// Allocates ggml's tensors in ordinary memory, in huge pages where the system has them. A step
// reads all the weights, and with small pages it would wait for each page's address to be
// translated.
#pragma once

#include "ggml/abi.h"

namespace makeway::ggml {

// The device and the library must outlive the buffer type.
BufferType make_buffer_type(Device* device, const Library* library);

// Counts the writes from outside any graph to buffers that outlive a graph, such as a KV cache.
uint64_t outside_writes();

}  // namespace makeway::ggml
