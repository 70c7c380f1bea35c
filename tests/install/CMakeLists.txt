cmake_minimum_required(VERSION 3.10)
project(uses_skiff C)
find_package(skiff 0.1 REQUIRED)

add_executable(train_shared train.c)
target_link_libraries(train_shared skiff::skiff)
add_executable(train_static train.c)
target_link_libraries(train_static skiff::static)
