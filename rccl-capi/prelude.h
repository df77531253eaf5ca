/* The C interface of RCCL in Rust, compatible with RCCL and NCCL.
 * `cargo xtask header` generates rccl.h from prelude.h and the library's source.
 *
 * A communication call returns once it is enqueued on its stream. Its buffers belong to the
 * communicator's device, and stay valid and otherwise unused until it has finished. Counts are in
 * elements. Every rank makes the same collective calls in the same order.
 *
 * On the host back end a stream is from rcclStreamCreate, or is NULL, on which a call has finished
 * when it, or its group's end, returns.
 */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Programs rely on this header to include their GPU runtime's. */
#if defined(__has_include)
#if defined(__HIP_PLATFORM_AMD__) || defined(__HIPCC__)
#include <hip/hip_runtime.h>
#ifdef __cplusplus
#include <hip/hip_fp16.h>
#endif
#define RCCL_STREAM_TYPE_ hipStream_t
#elif __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#ifdef __cplusplus
#include <cuda_bf16.h>
#if __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#endif
#define RCCL_STREAM_TYPE_ cudaStream_t
#endif
#endif
#ifndef RCCL_STREAM_TYPE_
#define RCCL_STREAM_TYPE_ void *
#endif

/* Below what ncclGetVersion reports: from 2.28 on, clients expect an nccl_device.h. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 27
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 22707
#define NCCL_VERSION(X, Y, Z) \
  ((X) <= 2 && (Y) <= 8 ? (X) * 1000 + (Y) * 100 + (Z) : (X) * 10000 + (Y) * 100 + (Z))

#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1
#define RCCL_SUSPEND_RESUME 1

#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_COMM_NULL NULL
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)

/* Each initialiser states the version of its structure's layout. */
#define RCCL_UNDEF_2_ NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT
#define RCCL_UNDEF_4_ RCCL_UNDEF_2_, RCCL_UNDEF_2_
#define NCCL_CONFIG_INITIALIZER                                                     \
  {sizeof(ncclConfig_t), NCCL_API_MAGIC, 23200, RCCL_UNDEF_4_, NULL, RCCL_UNDEF_2_, \
   NULL, RCCL_UNDEF_4_, RCCL_UNDEF_4_, RCCL_UNDEF_4_, RCCL_UNDEF_2_, NCCL_CONFIG_UNDEF_INT}
#define NCCL_COLLCONFIG_INITIALIZER                                               \
  {sizeof(ncclCollConfig_t), NCCL_API_MAGIC, 23200, NULL, RCCL_UNDEF_4_, NULL, 1, \
   NCCL_CONFIG_UNDEF_INT, 0, NULL}
#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, 23200, NCCL_UNDEF_FLOAT}
#define NCCL_COMM_PROPERTIES_INITIALIZER \
  {sizeof(ncclCommProperties_t), NCCL_API_MAGIC, 23100, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
typedef struct ncclParamHandle *ncclParamHandle_t;
typedef RCCL_STREAM_TYPE_ rcclStream_t;

/* After an error from 1 to 3, or 6, a communicator can only be aborted, revoked or shrunk. */
typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclTimeout = 8, /* Never returned: a timeout is an ncclRemoteError. */
  ncclNumResults = 9
} ncclResult_t;

/* The 8-bit floats have the FNUZ formats on gfx942, and the OCP formats elsewhere. */
typedef enum {
  ncclInt8 = 0, ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2, ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6, ncclHalf = 6,
  ncclFloat32 = 7, ncclFloat = 7,
  ncclFloat64 = 8, ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10, ncclFp8E4M3 = 10,
  ncclFloat8e5m2 = 11, ncclFp8E5M2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

typedef enum { ncclNumOps_dummy = 5 } ncclRedOp_dummy_t;

/* Values from ncclNumOps on are those of ncclRedOpCreatePreMulSum. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum { ncclScalarDevice = 0, ncclScalarHostImmediate = 1 } ncclScalarResidence_t;

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* The bytes that ncclCommSuspend gives back. */
  ncclStatGpuMemSuspended = 1, /* 1 while the communicator is suspended. */
  ncclStatGpuMemPersist = 2,   /* The bytes that it keeps. */
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

typedef enum {
  rcclBackendAuto = 0,
  rcclBackendHip = 1,
  rcclBackendCuda = 2,
  rcclBackendHost = 3
} rcclBackend_t;

#ifdef __cplusplus
#include <string>
#include <unordered_map>
#define NCCL_COMM_DUMP 1
/* Adds what `rccl status` would show of this rank to the map. */
ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string> &map);

extern "C" {
#endif
