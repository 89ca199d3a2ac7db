// Compiles only if src/ggml/abi.h agrees with ggml's own headers, which must be on the path.
#include "ggml/abi.h"

#include <type_traits>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "layout.h"

#define GGML_COMMON_DECL_CPP
#include "ggml-common.h"

using namespace makeway;
using namespace makeway::ggml;

#define SAME(ours, theirs) static_assert(size_t(ours) == size_t(theirs))
#define AT(Ours, field, Theirs, path)                    \
    SAME(offsetof(Ours, field), offsetof(Theirs, path)); \
    SAME(sizeof(Ours::field), sizeof(std::declval<Theirs>().path))
#define FIELD(Ours, Theirs, field) AT(Ours, field, Theirs, field)
#define METHOD(Ours, Theirs, field) AT(Ours, field, Theirs, iface.field)

SAME(kApiVersion, GGML_BACKEND_API_VERSION);
SAME(kF32, GGML_TYPE_F32);
SAME(kF16, GGML_TYPE_F16);
SAME(kBF16, GGML_TYPE_BF16);
SAME(kI32, GGML_TYPE_I32);
SAME(kI64, GGML_TYPE_I64);
SAME(kAllocFailed, GGML_STATUS_ALLOC_FAILED);
SAME(kFailed, GGML_STATUS_FAILED);
SAME(kSuccess, GGML_STATUS_SUCCESS);
SAME(kAborted, GGML_STATUS_ABORTED);
SAME(kOutputFlag, GGML_TENSOR_FLAG_OUTPUT);
SAME(kComputeFlag, GGML_TENSOR_FLAG_COMPUTE);
SAME(kWeightsUsage, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
SAME(kComputeUsage, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
SAME(kAcceleratorDevice, GGML_BACKEND_DEVICE_TYPE_ACCEL);

SAME(kNone, GGML_OP_NONE);
SAME(kDup, GGML_OP_DUP);
SAME(kAdd, GGML_OP_ADD);
SAME(kSub, GGML_OP_SUB);
SAME(kMul, GGML_OP_MUL);
SAME(kDiv, GGML_OP_DIV);
SAME(kSqr, GGML_OP_SQR);
SAME(kSqrt, GGML_OP_SQRT);
SAME(kNorm, GGML_OP_NORM);
SAME(kRmsNorm, GGML_OP_RMS_NORM);
SAME(kL2Norm, GGML_OP_L2_NORM);
SAME(kMulMat, GGML_OP_MUL_MAT);
SAME(kMulMatId, GGML_OP_MUL_MAT_ID);
SAME(kScale, GGML_OP_SCALE);
SAME(kCpy, GGML_OP_CPY);
SAME(kCont, GGML_OP_CONT);
SAME(kReshape, GGML_OP_RESHAPE);
SAME(kView, GGML_OP_VIEW);
SAME(kPermute, GGML_OP_PERMUTE);
SAME(kTranspose, GGML_OP_TRANSPOSE);
SAME(kGetRows, GGML_OP_GET_ROWS);
SAME(kSetRows, GGML_OP_SET_ROWS);
SAME(kRope, GGML_OP_ROPE);
SAME(kClamp, GGML_OP_CLAMP);
SAME(kFlashAttn, GGML_OP_FLASH_ATTN_EXT);
SAME(kConcat, GGML_OP_CONCAT);
SAME(kFill, GGML_OP_FILL);
SAME(kSsmConv, GGML_OP_SSM_CONV);
SAME(kSsmScan, GGML_OP_SSM_SCAN);
SAME(kDeltaRule, GGML_OP_GATED_DELTA_NET);
SAME(kUnary, GGML_OP_UNARY);
SAME(kCustom, GGML_OP_CUSTOM);
SAME(kGlu, GGML_OP_GLU);
SAME(kGeglu, GGML_GLU_OP_GEGLU);
SAME(kSwiglu, GGML_GLU_OP_SWIGLU);
SAME(kRopePairs, GGML_ROPE_TYPE_NORMAL);
SAME(kRopeHalves, GGML_ROPE_TYPE_NEOX);

SAME(sizeof(Tensor), sizeof(ggml_tensor));
FIELD(Tensor, ggml_tensor, type);
FIELD(Tensor, ggml_tensor, buffer);
FIELD(Tensor, ggml_tensor, ne);
FIELD(Tensor, ggml_tensor, nb);
FIELD(Tensor, ggml_tensor, name);
FIELD(Tensor, ggml_tensor, op);
FIELD(Tensor, ggml_tensor, op_params);
FIELD(Tensor, ggml_tensor, flags);
FIELD(Tensor, ggml_tensor, src);
FIELD(Tensor, ggml_tensor, view_src);
FIELD(Tensor, ggml_tensor, data);
FIELD(Tensor, ggml_tensor, extra);

SAME(sizeof(Graph), sizeof(ggml_cgraph));
FIELD(Graph, ggml_cgraph, n_nodes);
FIELD(Graph, ggml_cgraph, nodes);
FIELD(Graph, ggml_cgraph, use_counts);
AT(Graph, places, ggml_cgraph, visited_hash_set.size);
AT(Graph, keys, ggml_cgraph, visited_hash_set.keys);
FIELD(Graph, ggml_cgraph, uid);

SAME(sizeof(CustomParams), sizeof(ggml_custom_op_params));
FIELD(CustomParams, ggml_custom_op_params, fun);
FIELD(CustomParams, ggml_custom_op_params, n_tasks);
FIELD(CustomParams, ggml_custom_op_params, userdata);

SAME(sizeof(TypeTraits), sizeof(ggml_type_traits));
FIELD(TypeTraits, ggml_type_traits, to_float);

SAME(sizeof(BufferType), sizeof(ggml_backend_buffer_type));
FIELD(BufferType, ggml_backend_buffer_type, device);
FIELD(BufferType, ggml_backend_buffer_type, context);
METHOD(BufferType, ggml_backend_buffer_type, get_name);
METHOD(BufferType, ggml_backend_buffer_type, alloc_buffer);
METHOD(BufferType, ggml_backend_buffer_type, get_alignment);
METHOD(BufferType, ggml_backend_buffer_type, is_host);

SAME(sizeof(Buffer), sizeof(ggml_backend_buffer));
FIELD(Buffer, ggml_backend_buffer, buft);
FIELD(Buffer, ggml_backend_buffer, context);
FIELD(Buffer, ggml_backend_buffer, size);
FIELD(Buffer, ggml_backend_buffer, usage);
METHOD(Buffer, ggml_backend_buffer, free_buffer);
METHOD(Buffer, ggml_backend_buffer, memset_tensor);
METHOD(Buffer, ggml_backend_buffer, set_tensor);
METHOD(Buffer, ggml_backend_buffer, clear);

SAME(sizeof(Backend), sizeof(ggml_backend));
FIELD(Backend, ggml_backend, guid);
FIELD(Backend, ggml_backend, device);
METHOD(Backend, ggml_backend, get_name);
METHOD(Backend, ggml_backend, free);
METHOD(Backend, ggml_backend, graph_compute);

SAME(sizeof(DeviceProps), sizeof(ggml_backend_dev_props));
FIELD(DeviceProps, ggml_backend_dev_props, name);
FIELD(DeviceProps, ggml_backend_dev_props, description);
FIELD(DeviceProps, ggml_backend_dev_props, type);
AT(DeviceProps, buffer_from_host_ptr, ggml_backend_dev_props, caps.buffer_from_host_ptr);
AT(DeviceProps, mmap_support, ggml_backend_dev_props, caps.mmap_support);

SAME(sizeof(Registry), sizeof(ggml_backend_reg));
FIELD(Registry, ggml_backend_reg, api_version);
FIELD(Registry, ggml_backend_reg, context);
METHOD(Registry, ggml_backend_reg, get_name);
METHOD(Registry, ggml_backend_reg, get_device_count);
METHOD(Registry, ggml_backend_reg, get_device);
METHOD(Registry, ggml_backend_reg, get_proc_address);

SAME(sizeof(Device), sizeof(ggml_backend_device));
FIELD(Device, ggml_backend_device, reg);
METHOD(Device, ggml_backend_device, get_name);
METHOD(Device, ggml_backend_device, get_description);
METHOD(Device, ggml_backend_device, get_memory);
METHOD(Device, ggml_backend_device, get_type);
METHOD(Device, ggml_backend_device, get_props);
METHOD(Device, ggml_backend_device, init_backend);
METHOD(Device, ggml_backend_device, get_buffer_type);
METHOD(Device, ggml_backend_device, supports_op);
METHOD(Device, ggml_backend_device, supports_buft);

#define LAYOUT(ours, name, Block, weights)            \
    SAME(kLayouts[ours].ggml_type, GGML_TYPE_##name); \
    SAME(kLayouts[ours].bytes, sizeof(Block));        \
    SAME(kLayouts[ours].columns, weights)

LAYOUT(kQ8_0, Q8_0, block_q8_0, QK8_0);
LAYOUT(kQ4_0, Q4_0, block_q4_0, QK4_0);
LAYOUT(kQ4_1, Q4_1, block_q4_1, QK4_1);
LAYOUT(kQ5_1, Q5_1, block_q5_1, QK5_1);
LAYOUT(kQ2_K, Q2_K, block_q2_K, QK_K);
LAYOUT(kQ3_K, Q3_K, block_q3_K, QK_K);
LAYOUT(kQ5_0, Q5_0, block_q5_0, QK5_0);
LAYOUT(kQ4_K, Q4_K, block_q4_K, QK_K);
LAYOUT(kQ5_K, Q5_K, block_q5_K, QK_K);
LAYOUT(kQ6_K, Q6_K, block_q6_K, QK_K);
LAYOUT(kIQ4_NL, IQ4_NL, block_iq4_nl, QK4_NL);
LAYOUT(kIQ4_XS, IQ4_XS, block_iq4_xs, QK_K);
LAYOUT(kMXFP4, MXFP4, block_mxfp4, QK_MXFP4);
