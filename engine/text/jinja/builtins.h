/* builtins.h: the filters, tests, methods and global functions that a template can use. To add one,
 * write its function in builtins.c and give it a row in the table there. */
#ifndef TEXT_JINJA_BUILTINS_H
#define TEXT_JINJA_BUILTINS_H
#include "engine/text/jinja/value.h"

typedef enum {
    AS_FILTER = 1,
    AS_TEST = 2,
    AS_STRING_METHOD = 4,
    AS_DICT_METHOD = 8,
    AS_FUNCTION = 16
} JinjaUse;

/* NULL if nothing of that name has one of the `uses`. */
const JinjaBuiltin *builtin_find(Slice name, unsigned uses);
/* Whether it is a method of `owner`. Accepts NULL. */
bool builtin_is_method_of(const JinjaBuiltin *builtin, Value owner);
/* `self` is what is filtered or tested, or the method's owner. `arguments` is a list, and
 * `keywords` a dict. */
Value builtin_call(JinjaRun *run, const JinjaBuiltin *builtin, Value self, Value arguments,
                   Value keywords);

#endif
