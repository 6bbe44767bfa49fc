/* location_priors.h: where a player looks for things first. It comes from common sense and from
 * where things lie in training games, never from those for evaluation. */
#ifndef ENVS_ALFWORLD_LOCATION_PRIORS_H
#define ENVS_ALFWORLD_LOCATION_PRIORS_H

/* Lower is sooner. Both are ids of kinds, such as "mugtype" and "cabinettype". */
int location_priors_rank(const char *thing, const char *place);

#endif
