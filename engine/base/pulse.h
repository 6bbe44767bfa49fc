/* pulse.h: a count of the process's progress, by which another thread tells slow work from a hang.
 */
#ifndef BASE_PULSE_H
#define BASE_PULSE_H
#include <stdint.h>

/* Work that may take minutes calls this as it advances. */
void pulse_beat(void);
uint64_t pulse_count(void);

#endif
