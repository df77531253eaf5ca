/* Four processes sum a vector in host memory.
 *
 *   cc all_reduce.c -I DIST/include -L DIST/lib -lrccl -o all_reduce
 *   RCCL_BACKEND=host LD_LIBRARY_PATH=DIST/lib ./all_reduce
 */
#define _POSIX_C_SOURCE 200809L
#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 4, COUNT = 100000 };

static void check(ncclResult_t result) {
  if (result != ncclSuccess) {
    fprintf(stderr, "%s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
    exit(1);
  }
}

/* Returns whether every element came out right. */
static int run_rank(ncclUniqueId id, int rank) {
  static float data[COUNT];
  for (int i = 0; i < COUNT; i++) data[i] = (float)(i + rank);

  ncclComm_t comm;
  check(ncclCommInitRank(&comm, RANKS, id, rank));
  /* On the host, a call on the null stream is complete when it returns. */
  check(ncclAllReduce(data, data, COUNT, ncclFloat, ncclSum, comm, NULL));
  check(ncclCommDestroy(comm));

  for (int i = 0; i < COUNT; i++) {
    if (data[i] != (float)(RANKS * i + RANKS * (RANKS - 1) / 2)) {
      fprintf(stderr, "rank %d: element %d is %g\n", rank, i, data[i]);
      return 0;
    }
  }
  return 1;
}

int main(void) {
  /* Rank 0 makes the id. A pipe carries it to the others here, as MPI_Bcast would in a real job. */
  ncclUniqueId id;
  int ends[2];
  if (pipe(ends) != 0) return 1;
  for (int rank = 1; rank < RANKS; rank++) {
    if (fork() == 0) {
      close(ends[1]);
      return !(read(ends[0], &id, sizeof id) == sizeof id && run_rank(id, rank));
    }
  }
  check(ncclGetUniqueId(&id));
  for (int rank = 1; rank < RANKS; rank++) {
    if (write(ends[1], &id, sizeof id) != sizeof id) return 1;
  }

  int right = run_rank(id, 0), status;
  while (wait(&status) > 0) right &= status == 0;
  if (right) printf("%d ranks: every sum is right\n", RANKS);
  return !right;
}
