/* haunts.h: where a player looks for things first. It comes from common sense and from where things
 * lie in training games, never from those for evaluation. */
#ifndef ALFWORLD_HAUNTS_H
#define ALFWORLD_HAUNTS_H

/* Lower is sooner. Both are ids of kinds, such as "mugtype" and "cabinettype". */
int haunts_rank(const char *thing, const char *place);

#endif
