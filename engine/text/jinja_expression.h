/* jinja_expression.h: reads and evaluates the code inside a template's tag, in one pass. Each
 * function takes what it reads off the front of `code`. */
#ifndef TEXT_JINJA_EXPRESSION_H
#define TEXT_JINJA_EXPRESSION_H
#include "engine/text/jinja_values.h"

/* Takes a keyword or a sign, if it is next. */
bool code_accept(Slice *code, const char *token);
/* The same, but its absence fails the run. */
void code_expect(JinjaRun *run, Slice *code, const char *token);
/* Empty if no name is next. */
Slice code_name(Slice *code);
Value code_evaluate(JinjaRun *run, Slice *code);

/* The innermost variable of that name. */
Value jinja_look_up(JinjaRun *run, Slice name);

#endif
