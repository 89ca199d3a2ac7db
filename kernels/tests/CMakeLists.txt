add_executable(kernel_tests attention.cpp float_matmul.cpp main.cpp matmul.cpp recurrence.cpp
                            reference.cpp rows.cpp thread_pool.cpp)
target_link_libraries(kernel_tests PRIVATE kernels)
