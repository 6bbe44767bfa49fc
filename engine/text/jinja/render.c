/* render.c: runs a parsed template. */
#include "engine/text/jinja/syntax.h"

/* The limit on work before the variables add to it, and what the interpreter's own steps cost. */
enum { BASE_WORK = 4 << 20, WORK_PER_NODE = 16, WORK_PER_ITERATION = 64 };
/* Of expressions, blocks, macro calls and printed values, taken together. */
enum { MAX_DEPTH = 512 };

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

static Value evaluate(JinjaRun *run, JinjaScope *scope, const JinjaNode *node);
static Flow run_body(JinjaRun *run, JinjaScope *scope, const JinjaNode *node, Value *out);

/* The run owns it, since a macro that is defined in it may outlive the block. */
static JinjaScope *open_scope(JinjaRun *run, JinjaScope *parent) {
    jinja_spend(run, sizeof(JinjaScope));
    JinjaScope *scope = jinja_allocate(run, sizeof *scope);
    *scope = (JinjaScope){parent, {.kind = VALUE_DICT}};
    return scope;
}

static Value look_up(JinjaRun *run, const JinjaScope *scope, const JinjaNode *variable) {
    for (; scope; scope = scope->parent) {
        const Value *found = dict_find(run, scope->variables, variable->value);
        if (found) return *found;
    }
    return variable->builtin ? (Value){.kind = VALUE_FUNCTION, .builtin = variable->builtin}
                             : value_undefined(variable->value.text);
}

/* Adds a chain's plain expressions to the list, and its pairs to the dict. */
static void evaluate_chain(JinjaRun *run, JinjaScope *scope, const JinjaNode *node, Value *list,
                           Value *dict) {
    for (; node && !run->failed; node = node->next) {
        bool is_plain = node->kind != NODE_PAIR && node->kind != NODE_KEYWORDS;
        Value first = evaluate(run, scope, is_plain ? node : node->a);
        if (node->kind == NODE_PAIR)
            dict_set(run, dict, first, evaluate(run, scope, node->b));
        else if (node->kind == NODE_KEYWORDS)
            dict_update(run, dict, first);
        else
            list_push(run, list, first);
    }
}

static Value call_macro(JinjaRun *run, Value macro, Value arguments, Value keywords) {
    JinjaScope *scope = open_scope(run, macro.scope);
    size_t i = 0, n_bound = 0;
    for (const JinjaNode *pair = macro.macro->a; pair && !run->failed; pair = pair->next, i++) {
        Value name = pair->a->value;
        const Value *given = i < arguments.n ? &arguments.items[i] : dict_find(run, keywords, name);
        n_bound += given != NULL;
        dict_set(run, &scope->variables, name,
                 given     ? *given
                 : pair->b ? evaluate(run, scope, pair->b)
                           : value_undefined(name.text));
    }
    if (n_bound < arguments.n + keywords.n / 2)
        return jinja_fail(run, "the macro \"%.*s\" does not take these arguments",
                          JINJA_QUOTE(macro.macro->value.text));
    return evaluate(run, scope, macro.macro->b);
}

static bool expects_undefined(const JinjaNode *filter) {
    static const char *const NAMES[] = {"default", "d", "defined", "undefined"};
    for (size_t i = 0; filter->kind == NODE_FILTER && i < COUNT_OF(NAMES); i++)
        if (slice_equal(filter->value.text, NAMES[i])) return true;
    return false;
}

/* A call, a filter or a test. */
static Value evaluate_call(JinjaRun *run, JinjaScope *scope, const JinjaNode *node) {
    const JinjaNode *callee = node->a;
    bool on_attribute = node->kind == NODE_CALL && callee->kind == NODE_ATTRIBUTE;
    bool is_strict = run->is_strict;
    run->is_strict = is_strict && !expects_undefined(node);
    Value self = evaluate(run, scope, on_attribute ? callee->a : callee);
    run->is_strict = is_strict;
    Value arguments = {.kind = VALUE_LIST}, keywords = {.kind = VALUE_DICT};
    evaluate_chain(run, scope, node->b, &arguments, &keywords);
    if (node->kind == NODE_FILTER)
        return builtin_call(run, node->builtin, self, arguments, keywords);
    if (on_attribute && builtin_is_method_of(callee->builtin, self))
        return builtin_call(run, callee->builtin, self, arguments, keywords);
    Value function = on_attribute ? value_item(run, self, callee->value) : self;
    if (function.kind == VALUE_MACRO) return call_macro(run, function, arguments, keywords);
    if (function.kind == VALUE_FUNCTION && function.builtin)
        return builtin_call(run, function.builtin, (Value){0}, arguments, keywords);
    if (!on_attribute && callee->kind != NODE_VARIABLE) return jinja_misuse(run, "()", function);
    return jinja_fail(run, "calling \"%.*s\" is not supported", JINJA_QUOTE(callee->value.text));
}

/* For schema.items, Jinja tries the method first and then the member; for schema['items'], the
 * member first. A method that is not called at once is only good for being true. */
static Value evaluate_member(JinjaRun *run, JinjaScope *scope, const JinjaNode *node) {
    static const Value METHOD = {.kind = VALUE_FUNCTION};
    Value owner = evaluate(run, scope, node->a);
    if (node->kind == NODE_ATTRIBUTE)
        return builtin_is_method_of(node->builtin, owner) ? METHOD
                                                          : value_item(run, owner, node->value);
    Value key = evaluate(run, scope, node->b), item = value_item(run, owner, key);
    bool names_method = item.kind == VALUE_UNDEFINED && key.kind == VALUE_STRING &&
                        builtin_is_method_of(builtin_find(key.text, AS_DICT_METHOD), owner);
    return names_method ? METHOD : item;
}

static Value evaluate_operator(JinjaRun *run, JinjaScope *scope, const JinjaNode *node) {
    Value left = evaluate(run, scope, node->a);
    if (node->op != OP_AND && node->op != OP_OR)
        return value_operate(run, left, node->op, evaluate(run, scope, node->b));
    return value_is_true(left) == (node->op == OP_OR) ? left : evaluate(run, scope, node->b);
}

static Value evaluate_node(JinjaRun *run, JinjaScope *scope, const JinjaNode *node) {
    Value list = {.kind = VALUE_LIST, .subtype = node->value.subtype}, dict = {.kind = VALUE_DICT};
    switch (node->kind) {
    case NODE_LIST:
    case NODE_DICT:
        evaluate_chain(run, scope, node->a, &list, &dict);
        return node->kind == NODE_LIST ? list : dict;
    case NODE_ATTRIBUTE:
    case NODE_ITEM:
        return evaluate_member(run, scope, node);
    case NODE_SLICE: {
        Value sequence = evaluate(run, scope, node->a);
        evaluate_chain(run, scope, node->b, &list, &dict);
        return list.n < 3 ? list
                          : value_slice(run, sequence, list.items[0], list.items[1], list.items[2]);
    }
    case NODE_CALL:
    case NODE_FILTER:
        return evaluate_call(run, scope, node);
    case NODE_NOT:
        return value_of_bool(!value_is_true(evaluate(run, scope, node->a)));
    case NODE_OPERATOR:
        return evaluate_operator(run, scope, node);
    case NODE_CONDITIONAL:
        return evaluate(run, scope,
                        value_is_true(evaluate(run, scope, node->a)) ? node->b : node->c);
    case NODE_CAPTURE: {
        Value text = value_of_string("");
        run_body(run, open_scope(run, scope), node->a, &text);
        return text;
    }
    default:
        return jinja_fail(run, "\"%.*s\" is not supported", JINJA_QUOTE(node->value.text));
    }
}

static inline Value check_defined(JinjaRun *run, Value value) {
    if (value.kind != VALUE_UNDEFINED || !run->is_strict) return value;
    return jinja_fail(run, "\"%.*s\" is undefined", JINJA_QUOTE(value.text));
}

static inline Value evaluate(JinjaRun *run, JinjaScope *scope, const JinjaNode *node) {
    if (!jinja_spend(run, WORK_PER_NODE)) return (Value){0};
    if (node->kind == NODE_CONSTANT) return node->value;
    if (node->kind == NODE_VARIABLE) return check_defined(run, look_up(run, scope, node));
    Value value = jinja_descend(run) ? evaluate_node(run, scope, node) : (Value){0};
    run->depth_left++;
    bool is_member = node->kind == NODE_ATTRIBUTE || node->kind == NODE_ITEM;
    return is_member ? check_defined(run, value) : value;
}

static void assign(JinjaRun *run, JinjaScope *scope, const JinjaNode *target, Value value) {
    if (target->kind == NODE_VARIABLE) {
        dict_set(run, &scope->variables, target->value, value);
    } else if (target->kind == NODE_LIST) {
        Value parts = value_to_list(run, value);
        const JinjaNode *part = target->a;
        size_t i = 0;
        for (; part && i < parts.n && jinja_spend(run, WORK_PER_NODE); part = part->next)
            assign(run, scope, part, parts.items[i++]);
        if (part || i < parts.n)
            jinja_fail(run, "%zu values do not match the names to set", parts.n);
    } else {
        Value owner = target->kind == NODE_ATTRIBUTE ? evaluate(run, scope, target->a) : (Value){0};
        if (owner.kind == VALUE_NAMESPACE)
            dict_set(run, &owner.scope->variables, target->value, value);
        else
            jinja_fail(run, "only a name or a namespace's attribute can be set");
    }
}

/* What one iteration sets is gone in the next. */
static Flow run_for(JinjaRun *run, JinjaScope *outer, const JinjaNode *node, Value *out) {
    const JinjaNode *target = node->a->a, *condition = node->a->c;
    JinjaScope *scope = open_scope(run, outer);
    Value all = value_to_list(run, evaluate(run, outer, node->a->b));
    Value kept = condition ? (Value){.kind = VALUE_LIST} : all;
    for (size_t i = 0; condition && i < all.n && !run->failed; i++) {
        assign(run, scope, target, all.items[i]);
        if (value_is_true(evaluate(run, scope, condition))) list_push(run, &kept, all.items[i]);
    }
    for (size_t i = 0; i < kept.n && jinja_spend(run, WORK_PER_ITERATION); i++) {
        dict_clear(&scope->variables);
        assign(run, scope, target, kept.items[i]);
        dict_set(run, &scope->variables, value_of_string("loop"),
                 (Value){.kind = VALUE_LOOP, .items = kept.items, .n = kept.n, .index = i});
        if (run_body(run, scope, node->b, out) == FLOW_BREAK) break;
    }
    return kept.n > 0 ? FLOW_ON : run_body(run, open_scope(run, outer), node->c, out);
}

static Flow run_statement(JinjaRun *run, JinjaScope *scope, const JinjaNode *node, Value *out) {
    run->line = node->line;
    switch (node->kind) {
    case NODE_OUTPUT:
        string_append(run, out, value_to_string(run, evaluate(run, scope, node->a)));
        break;
    case NODE_IF:
        for (; node && !run->failed; node = node->c) {
            run->line = node->line;
            if (!node->a || value_is_true(evaluate(run, scope, node->a)))
                return run_body(run, scope, node->b, out);
        }
        break;
    case NODE_FOR:
        return run_for(run, scope, node, out);
    case NODE_SET:
        assign(run, scope, node->a, evaluate(run, scope, node->b));
        break;
    case NODE_MACRO:
        dict_set(run, &scope->variables, node->value,
                 (Value){.kind = VALUE_MACRO, .scope = scope, .macro = node});
        break;
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    default:
        evaluate(run, scope, node);
    }
    return FLOW_ON;
}

static Flow run_body(JinjaRun *run, JinjaScope *scope, const JinjaNode *node, Value *out) {
    Flow flow = FLOW_ON;
    jinja_descend(run);
    for (; node && flow == FLOW_ON && jinja_spend(run, WORK_PER_NODE); node = node->next)
        flow = run_statement(run, scope, node, out);
    run->depth_left++;
    return flow;
}

static bool render(const JinjaTemplate *template, JinjaOutput *out, const cJSON *variables,
                   bool is_strict, Error *err) {
    JinjaRun run = {.work_left = BASE_WORK,
                    .depth_left = MAX_DEPTH,
                    .line = 1,
                    .is_strict = is_strict,
                    .err = err};
    JinjaScope globals = {.variables = value_of_json(&run, variables)};
    Value text = value_of_string("");
    run_body(&run, &globals, template->body, &text);
    *out = (JinjaOutput){.from_template = NEW_ARRAY(bool, text.text.n), .raised = run.raised};
    slice_append(&out->text, text.text);
    if (text.buffer) memcpy(out->from_template, string_origins(text), text.text.n);
    jinja_run_free(&run);
    return !run.failed;
}

bool jinja_render(const JinjaTemplate *template, JinjaOutput *out, const cJSON *variables,
                  Error *err) {
    return render(template, out, variables, false, err);
}

bool jinja_render_strict(const JinjaTemplate *template, JinjaOutput *out, const cJSON *variables,
                         Error *err) {
    return render(template, out, variables, true, err);
}

void jinja_output_free(JinjaOutput *out) {
    VEC_FREE(&out->text);
    free(out->from_template);
}
