/* wire.h: blocking TCP connections between ranks, which carry whole messages. */
#ifndef CLUSTER_WIRE_H
#define CLUSTER_WIRE_H
#include "engine/base/text.h"

/* Those that return a socket give -1 on failure. */

/* On a free port, of the loopback address or of all. */
int wire_listen(int *port, bool is_loopback, Error *err);
int wire_accept(int listener);
/* The socket keeps the time limit. */
int wire_connect(const char *host, int port, double timeout_s, Error *err);
/* Limits each later send and receive; 0 is no limit. */
void wire_set_timeout(int socket, double timeout_s);
/* Seconds since the other host last acknowledged anything. */
double wire_silence_s(int socket);

/* False if the connection has ended, or the time has run out. */
bool wire_write(int socket, const void *bytes, size_t n_bytes);
bool wire_read(int socket, void *bytes, size_t n_bytes);
/* The same, with the length first. `message` is replaced. */
bool wire_send(int socket, const void *bytes, size_t n_bytes);
bool wire_receive(int socket, Text *message);

#endif
