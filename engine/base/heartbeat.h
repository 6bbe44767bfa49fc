/* heartbeat.h: a count of the process's progress, by which another thread tells slow work from a
 * hang. */
#ifndef BASE_HEARTBEAT_H
#define BASE_HEARTBEAT_H
#include <stdint.h>

/* Work that may take minutes calls this as it advances. */
void heartbeat(void);
/* From now on the calling thread's CPU time counts too, so that no computation passes for a hang.
 * Not for a thread that drives a GPU, which spins while it waits for a kernel that hangs. */
void heartbeat_follow_cpu_time(void);

uint64_t heartbeat_count(void);
/* In hundredths of a second; 0 if no thread is followed. */
uint64_t heartbeat_cpu_ticks(void);

#endif
