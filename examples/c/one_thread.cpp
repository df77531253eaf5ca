// One thread drives three ranks in host memory, with calls in a group.
//
//   c++ one_thread.cpp -I DIST/include -L DIST/lib -lnccl -o one_thread
//   RCCL_BACKEND=host LD_LIBRARY_PATH=DIST/lib ./one_thread
#include <nccl.h>

#include <cstdlib>
#include <iostream>
#include <vector>

static void check(ncclResult_t result) {
  if (result != ncclSuccess) {
    std::cerr << ncclGetErrorString(result) << ": " << ncclGetLastError(nullptr) << '\n';
    std::exit(1);
  }
}

int main() {
  const int ranks = 3;
  const size_t count = 1000;
  std::vector<ncclComm_t> comms(ranks);
  check(ncclCommInitAll(comms.data(), ranks, nullptr));

  std::vector<std::vector<int>> data;
  for (int rank = 0; rank < ranks; rank++) data.emplace_back(count, rank + 1);

  // Alone, the first call would wait for the others. A group starts them all together.
  check(ncclGroupStart());
  for (int rank = 0; rank < ranks; rank++) {
    int *buffer = data[rank].data();
    check(ncclAllReduce(buffer, buffer, count, ncclInt, ncclSum, comms[rank], nullptr));
  }
  check(ncclGroupEnd());
  for (ncclComm_t comm : comms) check(ncclCommDestroy(comm));

  for (const auto &result : data) {
    if (result != std::vector<int>(count, 1 + 2 + 3)) {
      std::cerr << "a sum is wrong\n";
      return 1;
    }
  }
  std::cout << ranks << " ranks: every sum is right\n";
}
