# cmake -S . -B build -DCMAKE_PREFIX_PATH=DIST && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(rccl_examples C CXX)

find_package(rccl 2.27 REQUIRED)

add_executable(all_reduce all_reduce.c)
add_executable(one_thread one_thread.cpp)
target_link_libraries(all_reduce roc::rccl)
target_link_libraries(one_thread roc::rccl)
