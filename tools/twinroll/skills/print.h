/* print.h: lines, fields and tables on stdout. All text is escaped, and none that a model wrote can
 * start a line: on a terminal, a field is wrapped and a table's row is cut. */
#ifndef SKILLS_PRINT_H
#define SKILLS_PRINT_H
#include "engine/base/json.h"
#include "engine/base/text.h"

/* Whether it is a control character, a line break, or invisible, as are those that turn text round.
 */
bool escape_is_needed(int32_t character);

/* A new string of valid UTF-8, with such characters written as in JSON. So a line of JSON keeps its
 * meaning. */
char *escape_line(const char *string);

PRINTF_LIKE(1) void print_line(const char *format, ...);
void print_gap(void);
/* The label, and beside it the text, whose further lines are indented. */
PRINTF_LIKE(2) void print_field(const char *label, const char *format, ...);
/* On one line. Deletes `json`. */
void print_json(cJSON *json);

/* Set `alignments`, an 'l' or an 'r' for each column, and leave the rest zero. */
typedef struct {
    const char *alignments;
    Strings cells; /* row by row */
} TextTable;

/* Takes a title for each column. */
void table_add_titles(TextTable *table, const char *const *titles);
PRINTF_LIKE(2) void table_add(TextTable *table, const char *format, ...);
/* Leaves the table without cells. */
void table_print(TextTable *table);

#endif
