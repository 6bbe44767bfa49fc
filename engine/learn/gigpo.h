/* gigpo.h: GiGPO's comparison of the turns that share an observation (Feng et al., arXiv
 * 2505.10978). It matches texts, so it runs on the host for every device. */
#ifndef LEARN_GIGPO_H
#define LEARN_GIGPO_H
#include "engine/rollout/episode.h"

/* A turn's return is its episode's reward + intrinsic, times `gamma` for each turn after it. Adds
 * to each turn's advantage `weight` times its return, normalised among the group's turns with the
 * same observation. Episodes with an error take no part. */
void gigpo_add(Group *group, double gamma, double weight, double penalty);

#endif
