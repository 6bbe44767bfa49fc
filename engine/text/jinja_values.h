/* jinja_values.h: the values of a running template, and what Python does with them. A value is a
 * JSON node, or NULL for Jinja's undefined, and lives as long as the run. */
#ifndef TEXT_JINJA_VALUES_H
#define TEXT_JINJA_VALUES_H
#include "engine/text/jinja.h"

typedef const cJSON *Value;

typedef struct {
    Slice name;
    Value value;
} Binding;

/* The first failure is kept, and later ones are ignored, so only loops need to look for one. */
typedef struct {
    cJSON *made; /* owns every value made during the run */
    VEC(Binding) bindings;
    size_t work;
    int depth;
    int n_unused; /* operands being read whose value will not be used, and so cannot be wrong */
    bool failed;
    Error *err;
} JinjaRun;

/* Both return undefined. jinja_refuse is for an operation, and spares an unused operand. */
Value jinja_fail(JinjaRun *run, const char *problem, Slice where);
Value jinja_refuse(JinjaRun *run, Slice operation);
/* Counts work against the run's limit, and returns whether the run may go on. */
bool jinja_spend(JinjaRun *run, size_t work);
/* Counts one more level of nesting likewise. The caller lowers `depth` again in either case. */
bool jinja_descend(JinjaRun *run);

/* Hands `json` over to the run. */
cJSON *value_keep(JinjaRun *run, cJSON *json);
Value value_of_bool(JinjaRun *run, bool flag);
Value value_of_number(JinjaRun *run, double number);
Value value_of_slice(JinjaRun *run, Slice text);
/* Sets a member of an object that the run owns. */
void value_set_member(JinjaRun *run, cJSON *object, Slice name, Value member);

bool value_is_true(Value value);
/* a[key], and a.key. */
Value value_item(JinjaRun *run, Value container, Value key);
/* list[start:stop:step]; each bound may be undefined. */
Value value_range(JinjaRun *run, Value list, Value start, Value stop, Value step);
/* A comparison, "in", or arithmetic. */
Value value_operate(JinjaRun *run, Value left, const char *operator_name, Value right);
/* value is name */
Value value_test(JinjaRun *run, Value value, Slice name);
/* value | name */
Value value_filter(JinjaRun *run, Value value, Slice name);
/* value.name(argument); the argument may be undefined. */
Value value_method(JinjaRun *run, Value value, Slice name, Value argument);

#endif
