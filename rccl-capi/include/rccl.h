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

// One collective's options. Start from NCCL_COLLCONFIG_INITIALIZER. Those without a comment tune
// RCCL and NCCL, and have no effect here.
typedef struct {
  size_t size;
  unsigned int magic;
  unsigned int version;
  void *ext;
  int minCTAs;
  int maxCTAs;
  int nvlsCTAs;
  int cgaClusterSize;
  const char *algSelection;
  int forceAlgSelection;
  int CTAPolicy;
  uint64_t userProfilerTag;
  // A hipEvent_t or cudaEvent_t to record on the stream after the call.
  void *launchCompletionEvent;
} ncclCollConfig_t;

// The answer of ncclGroupSimulateEnd. Start from NCCL_SIM_INFO_INITIALIZER.
typedef struct {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // In microseconds.
  float estimatedTime;
} ncclSimInfo_t;

// The name under which the ranks of a new communicator meet. It holds a secret.
typedef struct {
  char internal[128];
} ncclUniqueId;

// A communicator's options. Start from NCCL_CONFIG_INITIALIZER. Those without a comment tune RCCL
// and NCCL; here they are only checked.
typedef struct {
  size_t size;
  unsigned int magic;
  unsigned int version;
  // With 0, calls that wait for other ranks to arrive return ncclInProgress instead.
  int blocking;
  int cgaClusterSize;
  int minCTAs;
  // The most thread blocks that a kernel may occupy.
  int maxCTAs;
  // The network between nodes: "Socket", "IB" or a plugin's name.
  const char *netName;
  int splitShare;
  // The traffic class of packets on RoCE or a plugin's network.
  int trafficClass;
  // What messages and `rccl status` call the communicator.
  const char *commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode;
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
  int launchOrderImplicit;
  int numRmaSig;
  int rmaEagerInit;
  int hostCftMode;
  int nvlsHostMode;
} ncclConfig_t;

// The answer of ncclCommQueryProperties. Start from NCCL_COMM_PROPERTIES_INITIALIZER.
typedef struct {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int rank;
  int nRanks;
  int cudaDev;
  int nvmlDev;
  uint8_t deviceApiSupport;
  uint8_t multimemSupport;
  int ginType;
  int nLsaTeams;
  uint8_t hostRmaSupport;
  int railedGinType;
  // The same on all ranks of a communicator, and different for every communicator.
  uint64_t commHash;
} ncclCommProperties_t;

// What ncclWaitSignal waits for from one peer.
typedef struct {
  // How many signals, beyond those that earlier waits have taken.
  int opCnt;
  int peer;
  // 0.
  int sigIdx;
  // 0.
  int ctx;
} ncclWaitSignalDesc_t;

// Gives every rank the reduction of all inputs. In place: `sendbuff == recvbuff`.
ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, rcclStream_t stream);

// Gives the root the reduction of all inputs. In place: `sendbuff == recvbuff`.
ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm, rcclStream_t stream);

// Gives rank i block i of the reduction. In place: `recvbuff == sendbuff + rank * recvcount`.
ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, rcclStream_t stream);

// Gives every rank the root's input. In place: `sendbuff == recvbuff`.
ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream);

// Gives every rank all inputs in rank order. In place: `sendbuff == recvbuff + rank * sendcount`.
ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream);

// Gives the root all inputs in rank order. In place: `sendbuff == recvbuff + root * count`.
ncclResult_t ncclGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream);

// Gives rank i block i of the root's input. In place: `recvbuff == sendbuff + root * count`.
ncclResult_t ncclScatter(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream);

// Gives rank i block i of every input, in rank order. In place: `sendbuff == recvbuff`.
ncclResult_t ncclAlltoAll(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream);

// RCCL's older spelling of ncclAlltoAll.
ncclResult_t ncclAllToAll(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream);

// ncclBroadcast in place.
ncclResult_t ncclBcast(void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream);

// As ncclAllReduce, and each rank then combines its own `acc` with the result.
ncclResult_t ncclAllReduceWithBias(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, rcclStream_t stream, const void *acc);

// As ncclAllReduce, with options.
ncclResult_t ncclAllReduceConfig(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclReduce, with options.
ncclResult_t ncclReduceConfig(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclReduceScatter, with options.
ncclResult_t ncclReduceScatterConfig(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclBroadcast, with options.
ncclResult_t ncclBroadcastConfig(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclAllGather, with options.
ncclResult_t ncclAllGatherConfig(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclGather, with options.
ncclResult_t ncclGatherConfig(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclScatter, with options.
ncclResult_t ncclScatterConfig(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// As ncclAlltoAll, with options.
ncclResult_t ncclAlltoAllConfig(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream, const ncclCollConfig_t *config);

// Opens a group on this thread. Its calls start together at the outermost ncclGroupEnd.
ncclResult_t ncclGroupStart(void);

// Closes a group. If one of its calls was refused, none runs and that call's error is returned.
// A group's collectives run in order, before its sends, receives and AlltoAllv.
ncclResult_t ncclGroupEnd(void);

// Closes a group without running it, and estimates its time in microseconds.
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *simInfo);

// Makes an id for one communicator. This process has to live until its ranks have met.
ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId);

// Joins a communicator on the calling thread's device, and waits for the other ranks.
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank);

// As ncclCommInitRank, with options.
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config);

// As ncclCommInitRankConfig, with several ids to spread the load. All ranks pass the same list.
ncclResult_t ncclCommInitRankScalable(ncclComm_t *newcomm, int nranks, int myrank, int nId, ncclUniqueId *commIds, ncclConfig_t *config);

// As ncclCommInitRankConfig, on a back end that need not be the process's default. An extension.
ncclResult_t rcclCommInitRankBackend(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config, rcclBackend_t backend);

// Makes all `ndev` ranks of a communicator in this process. Without a list, rank n takes device n.
ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist);

// Makes one communicator for each colour, ordered by key and then by rank. Every rank calls it;
// one that passes NCCL_SPLIT_NOCOLOR gets NULL. A NULL config inherits the parent's. If the parent
// is non-blocking, poll it until `*newcomm` has been stored.
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config);

// As ncclCommSplit, without the listed ranks, which may be dead. Only the others call it.
// NCCL_SHRINK_ABORT first revokes the parent, as does a failure of the parent.
ncclResult_t ncclCommShrink(ncclComm_t comm, int *excludeRanksList, int excludeRanksCount, ncclComm_t *newcomm, ncclConfig_t *config, int shrinkFlags);

// Makes the id for one ncclCommGrow.
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *uniqueId);

// Makes a communicator of more ranks. Members pass their comm and rank -1, and keep their ranks;
// at least one of them passes the id. Newcomers pass NULL, the id and their rank.
ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank, ncclComm_t *newcomm, ncclConfig_t *config);

// The version of NCCL whose behaviour the library provides, coded as by NCCL_VERSION.
ncclResult_t ncclGetVersion(int *version);

// This library's own name and version. An extension: RCCL and NCCL lack the symbol.
const char *rcclImplementation(void);

// What a code means in general. ncclGetLastError says more.
const char *ncclGetErrorString(ncclResult_t result);

// The process's last error, with its rank, cause and remedy, or "". `comm` is not used.
const char *ncclGetLastError(ncclComm_t comm);

// Reads the NCCL_DEBUG variables again, as every init does.
void ncclResetDebugInit(void);

// Waits for the communicator's work, and says whether it succeeded. It needs no peer to call it.
ncclResult_t ncclCommFinalize(ncclComm_t comm);

// Lets the communicator's work finish, and frees it. It needs no peer to call it.
ncclResult_t ncclCommDestroy(ncclComm_t comm);

// Ends the communicator's work and frees it: from any thread, in any state, with no peer's help.
ncclResult_t ncclCommAbort(ncclComm_t comm);

// Ends the communicator's work and clears its error. It can still be split, shrunk or grown.
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);

// Waits for the communicator's work and gives back its memory. Every rank calls it.
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);

// Makes a suspended communicator usable again. Every rank calls it.
ncclResult_t ncclCommResume(ncclComm_t comm);

// Allocates memory that peers can map, on the calling thread's device of the default back end.
ncclResult_t ncclMemAlloc(void **ptr, size_t size);

// Frees what ncclMemAlloc returned.
ncclResult_t ncclMemFree(void *ptr);

// Lets the node's other ranks read a buffer directly, with no call of theirs. Memory that they
// cannot map is staged as before. `*handle` is NULL for an empty buffer, or if NCCL_LOCAL_REGISTER
// is 0.
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle);

// Undoes ncclCommRegister. It is local, and works on a communicator that has failed.
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle);

// Makes an operator that sums each rank's input times that rank's scalar. A scalar on the host is
// read now, and one on the device whenever a call runs.
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype, ncclScalarResidence_t residence, ncclComm_t comm);

// Frees an operator. Calls that have used it are not affected.
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

// Finds a setting by its variable's name. The handle needs no freeing.
ncclResult_t ncclParamBind(ncclParamHandle_t *out, const char *key);

// A setting's value, or else its default. The text is valid until this thread next asks for one.
ncclResult_t ncclParamGetStr(ncclParamHandle_t h, const char **out);

// As ncclParamGetStr, by name and with the text's length.
ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *valueLen);

// Copies a setting's text and its terminator, and stores their length.
ncclResult_t ncclParamGet(ncclParamHandle_t h, void *out, int maxLen, int *len);

// The names of all settings.
ncclResult_t ncclParamGetAllParameterKeys(const char ***table, int *tableLen);

// Logs every setting at the level INFO.
void ncclParamDumpAll(void);

// A setting's value as an integer, if it is one that fits. The next seven are alike.
ncclResult_t ncclParamGetI8(ncclParamHandle_t h, int8_t *out);

ncclResult_t ncclParamGetI16(ncclParamHandle_t h, int16_t *out);

ncclResult_t ncclParamGetI32(ncclParamHandle_t h, int32_t *out);

ncclResult_t ncclParamGetI64(ncclParamHandle_t h, int64_t *out);

ncclResult_t ncclParamGetU8(ncclParamHandle_t h, uint8_t *out);

ncclResult_t ncclParamGetU16(ncclParamHandle_t h, uint16_t *out);

ncclResult_t ncclParamGetU32(ncclParamHandle_t h, uint32_t *out);

ncclResult_t ncclParamGetU64(ncclParamHandle_t h, uint64_t *out);

// The number of ranks.
ncclResult_t ncclCommCount(ncclComm_t comm, int *count);

// This rank's number.
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);

// The number of this rank's device. The host's is 0.
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);

// What runs the communicator's work. An extension.
ncclResult_t rcclCommBackend(ncclComm_t comm, rcclBackend_t *backend);

// The communicator's state: ncclSuccess, ncclInProgress, or its error, which ncclGetLastError then
// explains.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError);

// One figure about the memory that this rank holds.
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value);

// Fills in the fields that the caller's version has. There is no device-kernel API.
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *props);

// Writes from a window of this rank to the byte `peerWinOffset` of a peer's, and then signals that
// peer. `peerWin` is this rank's own handle. Once it is done on the stream, the source may be reused.
ncclResult_t ncclPutSignal(const void *localbuff, size_t count, ncclDataType_t datatype, int peer, ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm, rcclStream_t stream);

// Signals a peer. When that arrives, so have all earlier puts and signals to it.
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm, rcclStream_t stream);

// Holds the stream until the listed signals have come, and with them their puts.
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm, rcclStream_t stream);

// Makes a stream for communicators on the host: a thread that runs their calls in order. An
// extension, as are the other rcclStream calls.
ncclResult_t rcclStreamCreate(rcclStream_t *stream);

// Returns ncclInProgress while the stream has work, and then what rcclStreamSynchronize would.
ncclResult_t rcclStreamQuery(rcclStream_t stream);

// Waits for the stream's work, and returns its first error since the last wait.
ncclResult_t rcclStreamSynchronize(rcclStream_t stream);

// Frees the stream. Its work finishes in the background.
ncclResult_t rcclStreamDestroy(rcclStream_t stream);

// Sends a message. The k-th send to a peer meets that peer's k-th receive, of the same length.
// It may wait until then, so an exchange belongs in a group.
ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm, rcclStream_t stream);

// Receives a message: see ncclSend.
ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm, rcclStream_t stream);

// Exchanges a block of its own length with every rank. The four arrays have an entry for each
// rank, count elements, and are read before the call returns. It is a group of sends and
// receives, and takes its turn among the others to the same peers.
ncclResult_t ncclAlltoAllv(const void *sendbuff, const size_t *sendcounts, const size_t *sdispls, void *recvbuff, const size_t *recvcounts, const size_t *rdispls, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream);

// RCCL's older spelling of ncclAlltoAllv.
ncclResult_t ncclAllToAllv(const void *sendbuff, const size_t *sendcounts, const size_t *sdispls, void *recvbuff, const size_t *recvcounts, const size_t *rdispls, ncclDataType_t datatype, ncclComm_t comm, rcclStream_t stream);

// Lets the node's other ranks use a buffer directly. Every rank calls it, with a buffer that starts
// at a multiple of 4096; sizes may differ. In a group, `*win` is stored at the group's end. If the
// memory of any rank cannot be shared, all succeed with a NULL window.
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win, int winFlags);

// Ends a window, which may be NULL. It is local, and works on a communicator that has failed.
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);

// The address that this rank registered.
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void **outUserPtr);

// Where this rank finds a byte of a peer's window, or NULL if the two share no memory.
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **outPtr);

// As ncclGetPeerDevicePointer, counting only the ranks that share memory with this one.
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank, void **outPtr);

// Gives NULL, since no window has a multicast address.
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **outPtr);

/* For profilers: each reaches the library even if its plain name is interposed. */
extern __typeof__(ncclAllGather) pncclAllGather;
extern __typeof__(ncclAllGatherConfig) pncclAllGatherConfig;
extern __typeof__(ncclAllReduce) pncclAllReduce;
extern __typeof__(ncclAllReduceConfig) pncclAllReduceConfig;
extern __typeof__(ncclAllReduceWithBias) pncclAllReduceWithBias;
extern __typeof__(ncclAllToAll) pncclAllToAll;
extern __typeof__(ncclAllToAllv) pncclAllToAllv;
extern __typeof__(ncclAlltoAll) pncclAlltoAll;
extern __typeof__(ncclAlltoAllConfig) pncclAlltoAllConfig;
extern __typeof__(ncclAlltoAllv) pncclAlltoAllv;
extern __typeof__(ncclBcast) pncclBcast;
extern __typeof__(ncclBroadcast) pncclBroadcast;
extern __typeof__(ncclBroadcastConfig) pncclBroadcastConfig;
extern __typeof__(ncclCommAbort) pncclCommAbort;
extern __typeof__(ncclCommCount) pncclCommCount;
extern __typeof__(ncclCommCuDevice) pncclCommCuDevice;
extern __typeof__(ncclCommDeregister) pncclCommDeregister;
extern __typeof__(ncclCommDestroy) pncclCommDestroy;
extern __typeof__(ncclCommFinalize) pncclCommFinalize;
extern __typeof__(ncclCommGetAsyncError) pncclCommGetAsyncError;
extern __typeof__(ncclCommGetUniqueId) pncclCommGetUniqueId;
extern __typeof__(ncclCommGrow) pncclCommGrow;
extern __typeof__(ncclCommInitAll) pncclCommInitAll;
extern __typeof__(ncclCommInitRank) pncclCommInitRank;
extern __typeof__(ncclCommInitRankConfig) pncclCommInitRankConfig;
extern __typeof__(ncclCommInitRankScalable) pncclCommInitRankScalable;
extern __typeof__(ncclCommMemStats) pncclCommMemStats;
extern __typeof__(ncclCommQueryProperties) pncclCommQueryProperties;
extern __typeof__(ncclCommRegister) pncclCommRegister;
extern __typeof__(ncclCommResume) pncclCommResume;
extern __typeof__(ncclCommRevoke) pncclCommRevoke;
extern __typeof__(ncclCommShrink) pncclCommShrink;
extern __typeof__(ncclCommSplit) pncclCommSplit;
extern __typeof__(ncclCommSuspend) pncclCommSuspend;
extern __typeof__(ncclCommUserRank) pncclCommUserRank;
extern __typeof__(ncclCommWindowDeregister) pncclCommWindowDeregister;
extern __typeof__(ncclCommWindowRegister) pncclCommWindowRegister;
extern __typeof__(ncclGather) pncclGather;
extern __typeof__(ncclGatherConfig) pncclGatherConfig;
extern __typeof__(ncclGetErrorString) pncclGetErrorString;
extern __typeof__(ncclGetLastError) pncclGetLastError;
extern __typeof__(ncclGetLsaDevicePointer) pncclGetLsaDevicePointer;
extern __typeof__(ncclGetLsaMultimemDevicePointer) pncclGetLsaMultimemDevicePointer;
extern __typeof__(ncclGetPeerDevicePointer) pncclGetPeerDevicePointer;
extern __typeof__(ncclGetUniqueId) pncclGetUniqueId;
extern __typeof__(ncclGetVersion) pncclGetVersion;
extern __typeof__(ncclGroupEnd) pncclGroupEnd;
extern __typeof__(ncclGroupSimulateEnd) pncclGroupSimulateEnd;
extern __typeof__(ncclGroupStart) pncclGroupStart;
extern __typeof__(ncclMemAlloc) pncclMemAlloc;
extern __typeof__(ncclMemFree) pncclMemFree;
extern __typeof__(ncclParamBind) pncclParamBind;
extern __typeof__(ncclParamDumpAll) pncclParamDumpAll;
extern __typeof__(ncclParamGet) pncclParamGet;
extern __typeof__(ncclParamGetAllParameterKeys) pncclParamGetAllParameterKeys;
extern __typeof__(ncclParamGetI16) pncclParamGetI16;
extern __typeof__(ncclParamGetI32) pncclParamGetI32;
extern __typeof__(ncclParamGetI64) pncclParamGetI64;
extern __typeof__(ncclParamGetI8) pncclParamGetI8;
extern __typeof__(ncclParamGetParameter) pncclParamGetParameter;
extern __typeof__(ncclParamGetStr) pncclParamGetStr;
extern __typeof__(ncclParamGetU16) pncclParamGetU16;
extern __typeof__(ncclParamGetU32) pncclParamGetU32;
extern __typeof__(ncclParamGetU64) pncclParamGetU64;
extern __typeof__(ncclParamGetU8) pncclParamGetU8;
extern __typeof__(ncclPutSignal) pncclPutSignal;
extern __typeof__(ncclRecv) pncclRecv;
extern __typeof__(ncclRedOpCreatePreMulSum) pncclRedOpCreatePreMulSum;
extern __typeof__(ncclRedOpDestroy) pncclRedOpDestroy;
extern __typeof__(ncclReduce) pncclReduce;
extern __typeof__(ncclReduceConfig) pncclReduceConfig;
extern __typeof__(ncclReduceScatter) pncclReduceScatter;
extern __typeof__(ncclReduceScatterConfig) pncclReduceScatterConfig;
extern __typeof__(ncclResetDebugInit) pncclResetDebugInit;
extern __typeof__(ncclScatter) pncclScatter;
extern __typeof__(ncclScatterConfig) pncclScatterConfig;
extern __typeof__(ncclSend) pncclSend;
extern __typeof__(ncclSignal) pncclSignal;
extern __typeof__(ncclWaitSignal) pncclWaitSignal;
extern __typeof__(ncclWinGetUserPtr) pncclWinGetUserPtr;

#ifdef __cplusplus
}
#endif
#endif
