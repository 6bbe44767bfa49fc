/* csv.h: skills as CSV (RFC 4180), in which no spreadsheet finds a formula. */
#ifndef SKILLS_CSV_H
#define SKILLS_CSV_H
#include "tools/twinroll/skills/cards.h"

/* A new string: a header, and a row for each card. */
char *csv_write(const Cards *cards);

#endif
