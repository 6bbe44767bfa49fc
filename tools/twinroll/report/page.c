#include "tools/twinroll/report/page.h"

#include <assert.h>
#include <time.h>
#include <uv.h>

#include "engine/base/embedded.h"
#include "engine/base/files.h"

/* How page.html starts, and so how a report is told from other files. */
#define OPENING "<!DOCTYPE html><!-- twinroll report -->"

#define PAGE_FILE(name, file) EMBEDDED_TEXT(name, "tools/twinroll/report/page/" file)

PAGE_FILE(PAGE_HTML, "page.html");
PAGE_FILE(PAGE_CSS, "page.css");
PAGE_FILE(DOM_JS, "dom.js");
PAGE_FILE(FORMAT_JS, "format.js");
PAGE_FILE(TABLE_JS, "table.js");
PAGE_FILE(CHART_JS, "chart.js");
PAGE_FILE(SERIES_JS, "series.js");
PAGE_FILE(SUMMARY_JS, "summary.js");
PAGE_FILE(CURVES_JS, "curves.js");
PAGE_FILE(TIME_JS, "time.js");
PAGE_FILE(BANK_JS, "bank.js");
PAGE_FILE(EPISODES_JS, "episodes.js");
PAGE_FILE(MAIN_JS, "main.js");

/* They share one scope, and each uses only those before it. */
static const char *const SCRIPTS[] = {DOM_JS,    FORMAT_JS,   TABLE_JS,  CHART_JS,
                                      SERIES_JS, SUMMARY_JS,  CURVES_JS, TIME_JS,
                                      BANK_JS,   EPISODES_JS, MAIN_JS};

typedef struct {
    const char *mark, *text;
} Slot;

bool page_is_report(const char *path) {
    char start[sizeof OPENING] = "";
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    size_t n_read = fread(start, 1, strlen(OPENING), file);
    fclose(file);
    return n_read == 0 || text_equal(start, OPENING);
}

/* JSON with no '<', so that no text can end the element that holds it or open a comment. */
static char *print_inert(const cJSON *json) {
    AUTO_FREE char *printed = json_print(json, false);
    Text text = {0};
    for (const char *at = printed; *at;) {
        size_t n_plain = strcspn(at, "<");
        text_add_bytes(&text, at, n_plain);
        for (at += n_plain; *at == '<'; at++) text_add(&text, "\\u003c");
    }
    return text_take(&text);
}

size_t page_count_bytes(const cJSON *json) {
    AUTO_FREE char *printed = print_inert(json);
    return strlen(printed);
}

/* One pass, so that what is filled in is never searched for marks. */
static void fill(Text *page, const Slot *slots, size_t n_slots) {
    const char *rest = PAGE_HTML;
    for (const char *mark = NULL; (mark = strstr(rest, "{{"));) {
        size_t s = 0;
        while (s < n_slots && !text_starts_with(mark, slots[s].mark)) s++;
        assert(s < n_slots);
        text_add_bytes(page, rest, (size_t)(mark - rest));
        text_add(page, slots[s].text);
        rest = mark + strlen(slots[s].mark);
    }
    text_add(page, rest);
}

bool page_write(const char *path, const cJSON *runs, Error *err) {
    unsigned long long noise[2];
    int status = uv_random(NULL, NULL, noise, sizeof noise, 0, NULL);
    if (status != 0) return error_set(err, "no random numbers: %s", uv_strerror(status));
    AUTO_FREE char *nonce = text_format("%016llx%016llx", noise[0], noise[1]),
                   *data = print_inert(runs);
    char written[32];
    strftime(written, sizeof written, "%F %R UTC", gmtime(&(time_t){time(NULL)}));
    AUTO_FREE Text script = {0};
    for (size_t i = 0; i < COUNT_OF(SCRIPTS); i++) text_addf(&script, "%s\n", SCRIPTS[i]);

    const Slot slots[] = {{"{{nonce}}", nonce},     {"{{version}}", TWINROLL_VERSION},
                          {"{{written}}", written}, {"{{runs}}", data},
                          {"{{style}}", PAGE_CSS},  {"{{script}}", script.items}};
    AUTO_FREE Text page = {0};
    fill(&page, slots, COUNT_OF(slots));
    return file_write(path, page.items, page.n, err);
}
