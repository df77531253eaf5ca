/* A network plugin over Unix sockets, for tests. Build it with -DVERSION=10 or -DVERSION=11.
 *
 * It aborts when its caller breaks the interface's rules, and takes the liberties that they allow:
 * it asks to be called again, and what it receives into "GPU" memory appears only with a flush.
 *
 * Its devices are:  0  takes host memory only
 *                   1  takes GPU memory too, also by dma-buf
 *                   2  says the same, but loses what is sent to GPU memory
 *                   3  needs kernels of its own, so that it must be left alone
 * -DDEVICES=n keeps the first n. With -DBROKEN it fails to start. */
#define _GNU_SOURCE
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#ifndef DEVICES
#define DEVICES 4
#endif

enum { SUCCESS = 0, SYSTEM_ERROR = 2, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum { HOST = 1, GPU = 2, DMA_BUF = 4, MAX_REQUESTS = 32 };

typedef void (*Logger)(int level, unsigned long subsystems, const char *file, int line,
                       const char *format, ...);
static Logger logger;
#define FAIL(status, ...) (logger(2, ~0ul, __FILE__, __LINE__, __VA_ARGS__), status)

typedef struct {
  const char *name, *pci_path;
  uint64_t guid;
  int kinds, global, force_flush, speed, port;
  float latency;
  int max_comms, max_receives, device_type, device_version, merged, parts[4];
  size_t max_p2p_bytes, max_collective_bytes;
#if VERSION >= 11
  int max_multi_request;
#endif
} Properties;

typedef struct { int traffic_class; } Config;
typedef struct { int open; } Context;
typedef struct { struct sockaddr_un address; socklen_t length; void *first_seen_at; } Handle;
/* `hidden` is where GPU memory's bytes wait for a flush. */
typedef struct { char *start, *hidden; size_t size; } Region;
typedef struct { struct Comm *comm; char *data, *hidden; uint64_t room, size, moved; int flush; } Request;
typedef struct Comm {
  Context *context;
  int socket, device, sends, regions, attempts;
  Request requests[MAX_REQUESTS], flush;
  unsigned posted, moved, tested;
} Comm;

static Comm *new_comm(Context *context, int device, int socket, int sends) {
  assert(device >= 0 && device < DEVICES && device != 3);
  Comm *comm = malloc(sizeof *comm);
  *comm = (Comm){context, socket, device, sends};
  __atomic_add_fetch(&context->open, 1, __ATOMIC_RELAXED);
  return comm;
}

static int close_comm(Comm *comm) {
  assert(comm->regions == 0);
  __atomic_sub_fetch(&comm->context->open, 1, __ATOMIC_RELAXED);
  close(comm->socket);
  free(comm);
  return SUCCESS;
}

static int start(Logger given) {
  logger = given;
#ifdef BROKEN
  return FAIL(SYSTEM_ERROR, "no %s in slots %d %d %d %d %ld at %.1f V, %s", "card", 1, 2, 3, 4,
              -5L, 3.3, "sorry");
#endif
  return SUCCESS;
}

static int devices(int *count) {
  *count = DEVICES;
  return SUCCESS;
}

static int properties(int device, Properties *out) {
  static const char *names[] = {"host0", "gpu1", "lossy2", "unpack3"};
  *out = (Properties){.name = names[device], .kinds = device ? HOST | GPU | DMA_BUF : HOST,
                      .speed = 25000, .port = 1, .max_comms = 1 << 16, .max_receives = 1,
                      .device_type = device == 3, .max_p2p_bytes = 1 << 30};
  return SUCCESS;
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static int listen_in(Context *context, int device, Handle *handle, Comm **out) {
  _Static_assert(sizeof(Handle) <= 128, "a handle has 128 bytes");
  int listener = new_socket();
  *handle = (Handle){{AF_UNIX}, sizeof handle->address};
  /* With no name, the kernel picks an abstract one. */
  if (bind(listener, (void *)&handle->address, sizeof(sa_family_t)) || listen(listener, 1) ||
      getsockname(listener, (void *)&handle->address, &handle->length))
    return FAIL(SYSTEM_ERROR, "cannot listen: %m");
  *out = new_comm(context, device, listener, 0);
  return SUCCESS;
}

static int connect_in(Context *context, int device, Handle *handle, Comm **out, uint32_t *channel) {
  assert(*channel < 128); /* AMD's plugin reads it so. */
  *out = NULL;
  if (!handle->first_seen_at) {
    handle->first_seen_at = handle;
    return SUCCESS;
  }
  assert(handle->first_seen_at == handle);
  int socket = new_socket();
  if (connect(socket, (void *)&handle->address, handle->length)) {
    close(socket);
    return FAIL(REMOTE_ERROR, "nobody listens");
  }
  *out = new_comm(context, device, socket, 1);
  return SUCCESS;
}

static int accept_one(Comm *listener, Comm **out, void **unused) {
  int socket = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  *out = socket < 0 ? NULL : new_comm(listener->context, listener->device, socket, 0);
  return socket >= 0 || errno == EAGAIN ? SUCCESS : FAIL(SYSTEM_ERROR, "cannot accept: %m");
}

static int register_memory(Comm *comm, void *data, size_t size, int kind, Region **out) {
  assert(size > 0 && (kind == HOST || (kind == GPU && comm->device > 0)));
  *out = malloc(sizeof **out);
  **out = (Region){data, kind == GPU && !comm->sends ? malloc(size) : NULL, size};
  comm->regions++;
  return SUCCESS;
}

static int register_dma_buf(Comm *comm, void *data, size_t size, int kind, uint64_t offset, int fd,
                            Region **out) {
  if (lseek(fd, 0, SEEK_END) < (off_t)(offset + size))
    return FAIL(INVALID_USAGE, "the dma-buf is shorter than %zu bytes", size);
  return register_memory(comm, data, size, kind, out);
}

static int deregister(Comm *comm, Region *region) {
  comm->regions--;
  free(region->hidden);
  free(region);
  return SUCCESS;
}

static char *behind(Region *region, char *data, size_t size) {
  assert(region->start <= data && data + size <= region->start + region->size);
  return region->hidden ? region->hidden + (data - region->start) : data;
}

static int post(Comm *comm, char *data, size_t size, Region *region, Request **out) {
  assert(comm->posted - comm->tested < MAX_REQUESTS && *out != (void *)1);
  *out = NULL;
  if (++comm->attempts % 5 == 0) return SUCCESS;
  *out = &comm->requests[comm->posted++ % MAX_REQUESTS];
  **out = (Request){comm, behind(region, data, size), .room = size, .size = size};
  return SUCCESS;
}

static int isend(Comm *comm, char *data, size_t size, int tag, Region *region, void *profile,
                 Request **out) {
  assert(comm->sends);
  return post(comm, data, size, region, out);
}

static int irecv(Comm *comm, int count, char **data, size_t *sizes, int *tags, Region **regions,
                 void **profiles, Request **out) {
  assert(!comm->sends && count == 1 && tags[0] == 0 && !profiles[0]);
  return post(comm, data[0], sizes[0], regions[0], out);
}

static int iflush(Comm *comm, int count, char **data, int *sizes, Region **regions, Request **out) {
  assert(count == 1 && regions[0]->hidden && !comm->flush.flush);
  *out = &comm->flush;
  **out = (Request){comm, data[0], behind(regions[0], data[0], sizes[0]),
                    .size = comm->device == 2 ? 0 : sizes[0], .flush = 2};
  return SUCCESS;
}

/* On the wire, a transfer is its size and then its bytes. */
static int move(Comm *comm) {
  while (comm->moved != comm->posted) {
    Request *next = &comm->requests[comm->moved % MAX_REQUESTS];
    int sized = next->moved >= 8;
    if (sized && next->size > next->room) return FAIL(INVALID_USAGE, "a message is truncated");
    char *at = sized ? next->data + next->moved - 8 : (char *)&next->size + next->moved;
    size_t left = (sized ? next->size : 0) + 8 - next->moved;
    if (left == 0) {
      comm->moved++;
      continue;
    }
    ssize_t moved = comm->sends ? send(comm->socket, at, left, MSG_NOSIGNAL)
                                : recv(comm->socket, at, left, 0);
    if (moved < 0 && errno == EAGAIN) break;
    if (moved <= 0) return FAIL(REMOTE_ERROR, "the connection has ended");
    next->moved += moved;
  }
  return SUCCESS;
}

static int test(Request *request, int *done, int *sizes) {
  Comm *comm = request->comm;
  if (request == &comm->flush) {
    assert(request->flush > 0);
    if ((*done = --request->flush == 0)) memcpy(request->data, request->hidden, request->size);
    return SUCCESS;
  }
  assert(comm->tested != comm->posted && request == &comm->requests[comm->tested % MAX_REQUESTS]);
  int status = comm->tested == comm->moved ? move(comm) : SUCCESS;
  if (!(*done = comm->tested != comm->moved)) return status;
  comm->tested++;
  sizes[0] = request->size;
  return SUCCESS;
}

#define SHARED_SLOTS                                                                             \
  accept_one, register_memory, register_dma_buf, deregister, isend, irecv, iflush, test,         \
      close_comm, close_comm, close_comm, NULL, NULL, NULL

#if VERSION == 10
static Context process;

static int init(Logger given, void *profiler) {
  assert(!logger);
  return start(given);
}

static int listen_v10(int device, Handle *handle, Comm **out) {
  return listen_in(&process, device, handle, out);
}

static int connect_v10(int device, Config *config, Handle *handle, Comm **out, uint32_t *channel) {
  assert(config->traffic_class >= -1 && config->traffic_class < 256);
  return connect_in(&process, device, handle, out, channel);
}

const void *ncclNetPlugin_v10[20] = {"Test10",   init,        devices,     properties,
                                     listen_v10, connect_v10, SHARED_SLOTS};
#elif VERSION == 11
static int init(Context **out, uint64_t communicator, Config *config, Logger given, void *profiler) {
  assert(config->traffic_class >= -1 && config->traffic_class < 256);
  int status = start(given);
  if (status == SUCCESS) *out = calloc(1, sizeof **out);
  return status;
}

static int finalize(Context *context) {
  assert(context->open == 0);
  free(context);
  return SUCCESS;
}

const void *ncclNetPlugin_v11[22] = {"Test11",  init,       devices,      properties,
                                     listen_in, connect_in, SHARED_SLOTS, finalize};
#endif
