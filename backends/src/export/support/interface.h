#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef UPAT_STATUS
#define UPAT_STATUS
// What each function that gives an `int` gives. Several threads may call them at once.
enum { UPAT_OK, UPAT_BAD_ARGUMENT, UPAT_NO_MEMORY, UPAT_DEVICE_FAILED };
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

DECLARATIONS

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
