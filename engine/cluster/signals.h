/* signals.h: the signals by which terminals, schedulers, launchers and ulimit announce the end. */
#ifndef CLUSTER_SIGNALS_H
#define CLUSTER_SIGNALS_H

/* Gives them all to `handler`, but for a SIGHUP that is ignored, as under nohup. */
void signals_catch(void (*handler)(int));

/* Ends the process with `status` after so many seconds, whatever it is stuck in. */
void signals_limit_save(unsigned limit_s, int status);

#endif
