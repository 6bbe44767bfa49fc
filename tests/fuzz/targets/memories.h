/* memories.h: a method's Memory with an embedder that hashes, for the harnesses that load one. */
#ifndef TESTS_FUZZ_TARGETS_MEMORIES_H
#define TESTS_FUZZ_TARGETS_MEMORIES_H
#include "engine/rollout/memory.h"
#include "tests/fuzz/target.h"

/* Empty, for the caller to destroy. Only one at a time. */
Memory *fuzz_memory_create(const char *method);

#endif
