#include "engine/text/jinja.h"

#include "engine/text/jinja_expression.h"

typedef enum { PART_TEXT, PART_OUTPUT, PART_STATEMENT, PART_COMMENT } PartKind;

typedef struct {
    PartKind kind;
    Slice code; /* without the tag's brackets; or the text itself */
} Part;

typedef struct {
    JinjaRun run;
    VEC(Part) parts;
    Text *out;
} Renderer;

static const char *const OPENERS[] = {
    [PART_OUTPUT] = "{{", [PART_STATEMENT] = "{%", [PART_COMMENT] = "{#"};
static const char *const CLOSERS[] = {
    [PART_OUTPUT] = "}}", [PART_STATEMENT] = "%}", [PART_COMMENT] = "#}"};

/* The kind of the next tag and where it starts; PART_TEXT, at the end, if there is none. */
static PartKind find_tag(Slice source, size_t *start) {
    for (*start = 0; *start < source.n; ++*start)
        for (PartKind kind = PART_OUTPUT; kind <= PART_COMMENT; kind++)
            if (slice_starts_with(slice_from(source, *start), OPENERS[kind])) return kind;
    return PART_TEXT;
}

/* Where the tag's closer starts, outside any string; or source.n. */
static size_t find_closer(Slice source, PartKind kind) {
    char quote = 0;
    for (size_t at = 0; at < source.n; at++) {
        char byte = source.bytes[at];
        if (quote && byte == '\\')
            at++;
        else if (quote && byte == quote)
            quote = 0;
        else if (!quote && kind != PART_COMMENT && (byte == '\'' || byte == '"'))
            quote = byte;
        else if (!quote && slice_starts_with(slice_from(source, at), CLOSERS[kind]))
            return at;
    }
    return source.n;
}

static bool is_indent(int32_t character) { return character == ' ' || character == '\t'; }

/* Jinja's lstrip_blocks: a statement's indentation is not output. */
static Slice drop_indent(Slice text, const char *start_of_source) {
    Slice kept = slice_trim_end(text, is_indent);
    const char *indent = kept.bytes + kept.n;
    return indent == start_of_source || indent[-1] == '\n' ? kept : text;
}

static void cut_into_parts(Renderer *renderer, Slice source) {
    const char *start_of_source = source.bytes;
    if (source.n > 0 && source.bytes[source.n - 1] == '\n') source.n--;
    while (source.n > 0 && !renderer->run.failed) {
        size_t start = 0;
        PartKind kind = find_tag(source, &start);
        Slice text = slice_before(source, start);
        if (kind == PART_TEXT) {
            VEC_PUSH(&renderer->parts, (Part){PART_TEXT, text});
            return;
        }
        source = slice_from(source, start + 2);
        if (slice_starts_with(source, "-")) {
            slice_next(&source);
            text = slice_trim_end(text, is_python_space);
        } else if (kind != PART_OUTPUT) {
            text = drop_indent(text, start_of_source);
        }
        Slice code = slice_before(source, find_closer(source, kind));
        if (code.n == source.n) jinja_fail(&renderer->run, "a tag is not closed at", code);
        source = slice_from(source, MIN(source.n, code.n + 2));
        if (code.n > 0 && code.bytes[code.n - 1] == '-') {
            code.n--;
            source = slice_trim_start(source, is_python_space);
        } else if (kind != PART_OUTPUT && slice_starts_with(source, "\n")) {
            slice_next(&source); /* Jinja's trim_blocks */
        }
        VEC_PUSH(&renderer->parts, (Part){PART_TEXT, text});
        if (kind != PART_COMMENT) VEC_PUSH(&renderer->parts, (Part){kind, code});
    }
}

static bool is_statement(const Part *part, const char *keyword) {
    Slice code = part->code;
    return part->kind == PART_STATEMENT && code_accept(&code, keyword);
}

/* The elif, else or end that closes the block which `opener` starts; NULL fails the run. */
static const Part *find_block_end(Renderer *renderer, const Part *opener) {
    const Part *end = renderer->parts.items + renderer->parts.n;
    int depth = 0;
    for (const Part *part = opener + 1; part < end; part++) {
        if (!jinja_spend(&renderer->run, 1 + (part->kind == PART_STATEMENT ? part->code.n : 0)))
            break;
        bool closes = is_statement(part, "endif") || is_statement(part, "endfor");
        if (depth == 0 && (closes || is_statement(part, "elif") || is_statement(part, "else")))
            return part;
        depth += (is_statement(part, "if") || is_statement(part, "for")) - closes;
    }
    jinja_fail(&renderer->run, "a block is not closed after", opener->code);
    return NULL;
}

/* Evaluates all that is left of a tag. */
static Value evaluate(JinjaRun *run, Slice code) {
    Value value = code_evaluate(run, &code);
    code = slice_trim(code, is_python_space);
    return code.n == 0 ? value : jinja_fail(run, "unsupported syntax at", code);
}

static void run_parts(Renderer *renderer, const Part *part, const Part *end);

/* Each of the two returns its block's last part, or NULL if the run has failed. */
static const Part *run_if(Renderer *renderer, const Part *branch) {
    bool taken = false;
    while (branch && !is_statement(branch, "endif")) {
        const Part *next = find_block_end(renderer, branch);
        Slice code = branch->code;
        bool is_else = slice_equal(code_name(&code), "else");
        if (next && !taken && (is_else || value_is_true(evaluate(&renderer->run, code)))) {
            taken = true;
            run_parts(renderer, branch + 1, next);
        }
        branch = next;
    }
    return branch;
}

static Value loop_variable(JinjaRun *run, int index, bool is_last) {
    cJSON *loop = value_keep(run, cJSON_CreateObject());
    cJSON_AddNumberToObject(loop, "index0", index);
    cJSON_AddNumberToObject(loop, "index", index + 1);
    cJSON_AddBoolToObject(loop, "first", index == 0);
    cJSON_AddBoolToObject(loop, "last", is_last);
    return loop;
}

static const Part *run_for(Renderer *renderer, const Part *opener, Slice code) {
    JinjaRun *run = &renderer->run;
    Slice name = code_name(&code);
    code_expect(run, &code, "in");
    Value list = evaluate(run, code);
    const Part *end = find_block_end(renderer, opener);
    if (!list || !cJSON_IsArray(list) || !end || !is_statement(end, "endfor")) {
        jinja_refuse(run, opener->code);
        return NULL;
    }
    size_t n_outer = run->bindings.n;
    int index = 0;
    for (Value item = list->child; item && !run->failed; item = item->next, index++) {
        Value loop = loop_variable(run, index, !item->next);
        VEC_PUSH(&run->bindings, (Binding){slice_of("loop"), loop});
        VEC_PUSH(&run->bindings, (Binding){name, item});
        run_parts(renderer, opener + 1, end);
        run->bindings.n = n_outer;
    }
    return end;
}

static void run_set(JinjaRun *run, Slice code) {
    Slice name = code_name(&code);
    Slice member = code_accept(&code, ".") ? code_name(&code) : slice_of("");
    code_expect(run, &code, "=");
    Value value = evaluate(run, code);
    if (member.n == 0) {
        VEC_PUSH(&run->bindings, (Binding){name, value});
        return;
    }
    Value wanted = jinja_look_up(run, name);
    cJSON *owner = run->made->child;
    while (owner && owner != wanted && jinja_spend(run, 1)) owner = owner->next;
    if (owner == wanted && cJSON_IsObject(owner))
        value_set_member(run, owner, member, value);
    else
        jinja_refuse(run, name);
}

static void write_output(Renderer *renderer, Slice text) {
    if (jinja_spend(&renderer->run, text.n)) slice_append(renderer->out, text);
}

/* Returns the last part that it dealt with, or NULL if the run has failed. */
static const Part *run_part(Renderer *renderer, const Part *part) {
    JinjaRun *run = &renderer->run;
    Slice code = part->code;
    if (part->kind == PART_TEXT) {
        write_output(renderer, code);
    } else if (part->kind == PART_OUTPUT) {
        Value value = evaluate(run, code);
        if (value && !cJSON_IsString(value)) jinja_refuse(run, code);
        if (value && !run->failed) write_output(renderer, slice_of(value->valuestring));
    } else if (code_accept(&code, "if")) {
        return run_if(renderer, part);
    } else if (code_accept(&code, "for")) {
        return run_for(renderer, part, code);
    } else if (code_accept(&code, "set")) {
        run_set(run, code);
    } else if (!code_accept(&code, "generation") && !code_accept(&code, "endgeneration")) {
        jinja_refuse(run, code_name(&code)); /* those two only mark the assistant's text */
    }
    return part;
}

static void run_parts(Renderer *renderer, const Part *part, const Part *end) {
    jinja_descend(&renderer->run);
    for (; part < end && jinja_spend(&renderer->run, 1 + part->code.n); part++) {
        part = run_part(renderer, part);
        if (!part) break;
    }
    renderer->run.depth--;
}

/* Jinja reads every kind of line ending as a newline. */
static Text with_plain_newlines(const char *source) {
    Text text = {0};
    for (const char *at = source; *at; at++)
        if (!text_starts_with(at, "\r\n")) text_add_bytes(&text, *at == '\r' ? "\n" : at, 1);
    return text;
}

bool jinja_render(Text *out, const char *source, const cJSON *variables, Error *err) {
    if (!utf8_check(source, err)) return false;
    Renderer renderer = {.run = {.made = cJSON_CreateArray(), .err = err}, .out = out};
    Value variable;
    cJSON_ArrayForEach (variable, variables) {
        VEC_PUSH(&renderer.run.bindings, (Binding){slice_of(variable->string), variable});
    }
    Text text =
        jinja_spend(&renderer.run, strlen(source)) ? with_plain_newlines(source) : (Text){0};
    cut_into_parts(&renderer, slice_of_text(&text));
    if (renderer.parts.n > 0)
        run_parts(&renderer, renderer.parts.items, renderer.parts.items + renderer.parts.n);
    VEC_FREE(&text);
    VEC_FREE(&renderer.parts);
    VEC_FREE(&renderer.run.bindings);
    cJSON_Delete(renderer.run.made);
    return !renderer.run.failed;
}
