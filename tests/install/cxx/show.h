/* What the programs that are both C and C++ use to print their results exactly. */
#ifndef TESTS_INSTALL_CXX_SHOW_H
#define TESTS_INSTALL_CXX_SHOW_H

#include <skiff.h>
#include <stdio.h>

static inline void show(const char *name, const void *value, size_t bytes)
{
    printf(" %s=", name);
    for (size_t i = 0; i < bytes; i++)
        printf("%02x", ((const unsigned char *)value)[i]);
}

/* A number that is no constant, so that C++'s braces would refuse to narrow it. */
static inline size_t size(size_t number)
{
    return number;
}

static inline skf_tensor tensor(uint64_t id)
{
    const skf_tensor t = {id};
    return t;
}

#endif
