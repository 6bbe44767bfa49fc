#include "engine/serve/endpoint.h"

#include <strings.h>

#define CHAT_PATH "/v1/chat/completions"
#define RESPONSES_PATH "/v1/responses"
#define MODELS_PATH "/v1/models"

enum { LEAST_BODY_BYTES = 1 << 20, BODY_BYTES_PER_TOKEN = 32 };

struct Endpoint {
    EndpointOptions options;
    HttpServer *server;
    char *url;
    size_t max_body_bytes;
    bool is_stopping;
};

static const char *find_key(const HttpExchange *exchange) {
    const char *header = http_exchange_header(exchange, "Authorization");
    return strncasecmp(header, "Bearer ", strlen("Bearer ")) == 0 ? header + strlen("Bearer ") : "";
}

/* `authority` is a host, with any port. */
static bool names_this_machine(const char *authority, const char *own_name) {
    size_t length = *authority == '[' ? strcspn(authority, "]") + 1 : strcspn(authority, ":");
    AUTO_FREE char *host = text_fold(authority, MIN(length, strlen(authority)));
    return text_equal(host, "localhost") || text_equal(host, "[::1]") ||
           !strcasecmp(host, own_name) ||
           (text_starts_with(host, "127.") && !host[strspn(host, "0123456789.")]);
}

/* A browser will send any site's requests to this machine, under that site's origin or name. */
static bool is_from_web_page(const Endpoint *endpoint, const HttpExchange *exchange) {
    const char *host = http_exchange_header(exchange, "Host"), *own_name = endpoint->options.host;
    const char *origin = http_exchange_header(exchange, "Origin"), *site = strstr(origin, "://");
    return (*host && !names_this_machine(host, own_name)) ||
           (*origin && !(site && names_this_machine(site + strlen("://"), own_name)));
}

static bool admit(const Endpoint *endpoint, HttpExchange *exchange) {
    const EndpointOptions *options = &endpoint->options;
    if (endpoint->is_stopping)
        exchange_refuse(exchange, HTTP_UNAVAILABLE, NULL, "the server is stopping");
    else if (options->accepts && !options->accepts(options->user, find_key(exchange)))
        exchange_refuse(exchange, HTTP_UNAUTHORIZED, "invalid_api_key",
                        "the API key is missing, wrong or no longer valid");
    else if (!options->accepts && is_from_web_page(endpoint, exchange))
        exchange_refuse(
            exchange, HTTP_FORBIDDEN, NULL,
            "a server with no key refuses another machine's name as the Host or Origin");
    else
        return true;
    return false;
}

static void list_models(const Endpoint *endpoint, HttpExchange *exchange, bool is_list) {
    AUTO_JSON cJSON *list = cJSON_CreateObject();
    cJSON_AddStringToObject(list, "object", "list");
    cJSON *model = json_add_object(cJSON_AddArrayToObject(list, "data"));
    cJSON_AddStringToObject(model, "id", endpoint->options.model);
    cJSON_AddStringToObject(model, "object", "model");
    cJSON_AddNumberToObject(model, "created", 0);
    cJSON_AddStringToObject(model, "owned_by", "twinroll");
    cJSON_AddNumberToObject(model, "max_model_len", endpoint->options.max_tokens);
    exchange_answer(exchange, HTTP_OK, is_list ? list : model);
}

static void on_headers(void *user, HttpExchange *exchange, const char *method, const char *path) {
    const Endpoint *endpoint = user;
    if (!admit(endpoint, exchange)) return;
    bool is_list = text_equal(path, MODELS_PATH);
    bool is_models = is_list || text_starts_with(path, MODELS_PATH "/");
    if (!is_models && !text_equal(path, CHAT_PATH) && !text_equal(path, RESPONSES_PATH))
        exchange_refuse(exchange, HTTP_NOT_FOUND, "unknown_url",
                        "the paths here are " CHAT_PATH ", " RESPONSES_PATH " and " MODELS_PATH);
    else if (!text_equal(method, is_models ? "GET" : "POST"))
        exchange_refuse(exchange, HTTP_BAD_METHOD, NULL, is_models ? "use GET" : "use POST");
    else if (is_models)
        list_models(endpoint, exchange, is_list);
}

/* A key may have lapsed since the headers came. */
static void on_body(void *user, HttpExchange *exchange, const char *path, const Text *body) {
    const Endpoint *endpoint = user;
    const EndpointOptions *options = &endpoint->options;
    if (!admit(endpoint, exchange)) return;
    CompletionRequest request;
    Error err;
    if (!body) {
        error_write(&err, "the body is above the limit of %zu bytes", endpoint->max_body_bytes);
        exchange_refuse(exchange, HTTP_TOO_LARGE, "request_too_large", err.message);
    } else if (completion_request_parse(
                   &request, text_equal(path, CHAT_PATH) ? API_CHAT : API_RESPONSES, body, &err)) {
        options->on_completion(options->user, find_key(exchange),
                               completion_create(exchange, &request, options->model));
    } else {
        completion_request_free(&request);
        exchange_refuse(exchange, HTTP_BAD_REQUEST, NULL, err.message);
    }
}

bool endpoint_start(Endpoint **out, uv_loop_t *loop, const EndpointOptions *options, Error *err) {
    Endpoint *endpoint = *out = NEW(Endpoint);
    endpoint->options = *options;
    endpoint->max_body_bytes =
        MAX(LEAST_BODY_BYTES, BODY_BYTES_PER_TOKEN * (size_t)options->max_tokens);
    HttpListener listener = {options->host, options->port, !options->accepts,
                             endpoint->max_body_bytes};
    if (!http_server_start(&endpoint->server, loop, &listener,
                           (HttpHandlers){on_headers, on_body, endpoint}, err)) {
        free(endpoint);
        *out = NULL;
        return false;
    }
    endpoint->url = text_format("%s/v1", http_server_origin(endpoint->server));
    return true;
}

const char *endpoint_url(const Endpoint *endpoint) { return endpoint->url; }

void endpoint_stop(Endpoint *endpoint) {
    if (!endpoint) return;
    endpoint->is_stopping = true;
    http_server_stop(endpoint->server);
    free(endpoint->url);
    free(endpoint);
}
