/* command.c: `twinroll serve`. */
#include <signal.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/cluster/devices.h"
#include "engine/model/formats/hub.h"
#include "engine/run/run_history.h"
#include "engine/serve/endpoint.h"
#include "tools/twinroll/serve/service.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/trained.h"

enum {
    USUAL_CONTEXT = 8192,
    /* Host memory is taken as the cache fills, so there it is not given all that is free. */
    CACHED_CONTEXTS = 8,
};

#define ROWS_OF ServeOptions
const ConfigRow SERVE_ROWS[] = {
    STRING_ROW(
        host, "serve.host", "127.0.0.1", 0,
        "The address that serve listens on. Any but loopback needs a key in " SERVE_KEY_VARIABLE
        "."),
    INTEGER_ROW(port, "serve.port", 8000, 0, 65535, 0, "Its port. 0 picks one."),
    INTEGER_ROW(context, "serve.context", 0, 0, 10000000, 0,
                "The most tokens in a prompt and its reply, up to the model's. 0 takes 8192, or "
                "the rollouts' limits if those are higher."),
    {0},
};

/* What is served */

static bool read_target(Settings *settings, FoundCheckpoint *checkpoint, const Args *args,
                        Error *err) {
    const char *path = args->n_operands ? args->operands[0] : "";
    if (!path_is_folder(path) && (!hub_is_name(path) || text_ends_with(path, ".json")))
        return args_read_settings(settings, args, err) && args_find_adapter(settings, err);
    settings_init(settings);
    AUTO_FREE char *owner = text_format("%.*s", (int)strcspn(path, "/"), path);
    if (hub_is_name(path) && path_is_folder(owner))
        return error_set(err, "there is no run, export, config or model at %s", path);
    bool is_export = folder_has(path, EXPORT_MANIFEST_FILE);
    bool is_model = !is_export && (hub_is_name(path) || folder_has(path, "tokenizer.json"));
    AUTO_FREE char *model = text_format("model=%s", path);
    return (is_export  ? settings_read_export(settings, path, err)
            : is_model ? settings_override(settings, model, err)
                       : settings_read_trained(settings, checkpoint, path, err)) &&
           args_apply(settings, args, 1, err) && args_find_adapter(settings, err);
}

typedef struct {
    Settings settings;
    FoundCheckpoint checkpoint; /* all zeros unless it is a run's */
    RunInfo run;
    Device *device;
    Service service;
    const char *key;
    Endpoint *endpoint;
    uv_loop_t loop;
    uv_signal_t signals[2];
    bool is_stopping;
} Server;

static bool open_models(Server *server, Error *err) {
    Settings *settings = &server->settings;
    const EngineOptions *options = &settings->engine;
    bool recalls = method_memory_noun(&settings->method) && *settings->method.memory.init;
    const char *bank = settings->method.memory.init, *checkpoint = server->checkpoint.path;
    if (!recalls && *bank &&
        (settings->method.kind == METHOD_FORK || !checkpoint ||
         !text_starts_with(bank, checkpoint)))
        log_warning("method=%s is served with no bank; method=d2skill would retrieve from %s",
                    METHOD_NAMES[settings->method.kind], bank);
    settings->method.memory.frozen = true;
    server->run = settings_run_info(settings);
    int context = settings->serve.context ? settings->serve.context
                                          : MAX(USUAL_CONTEXT, server->run.max_tokens);
    AUTO(vocabulary_close) Vocabulary vocabulary = {0};
    if (!vocabulary_open(&vocabulary, options->policy.model, err) ||
        !vocabulary_open_chat(&vocabulary, options->policy.lora_init, &options->policy.chat, err) ||
        !device_open(&server->device, NULL, &options->device, err))
        return false;
    EngineUse use = {.samples = true,
                     .embedder = recalls ? options->embedder : NULL,
                     .vocabulary = &vocabulary,
                     .n_positions = context,
                     .max_cached_contexts = server->device->caps.host_memory ? CACHED_CONTEXTS : 0};
    Service *service = &server->service;
    if (!engine_create(&service->engine, server->device, options, use, err)) return false;
    scheduler_set_weights(service->engine->scheduler, policy_model(&service->engine->policy), 0);
    return (!server->checkpoint.run_dir ||
            run_history_check_models(server->checkpoint.run_dir, settings_config(settings), err)) &&
           (!recalls || method_create(&service->memory, &settings->method, &server->run,
                                      &service->engine->client, err));
}

/* Serving it */

static bool accepts(void *user, const char *key) {
    return secret_equal(key, ((const Server *)user)->key);
}

static void on_completion(void *user, const char *key, Completion *completion) {
    (void)key;
    service_add(&((Server *)user)->service, completion);
}

static void on_signal(uv_signal_t *signal, int number) {
    (void)number;
    ((Server *)signal->data)->is_stopping = true;
}

static bool start_listening(Server *server, Error *err) {
    const Settings *settings = &server->settings;
    const Engine *engine = server->service.engine;
    server->key = getenv(SERVE_KEY_VARIABLE);
    EndpointOptions options = {.host = settings->serve.host,
                               .port = settings->serve.port,
                               .model = settings->engine.policy.model,
                               .max_tokens = engine->policy.decoder->n_positions,
                               .accepts = server->key && *server->key ? accepts : NULL,
                               .on_completion = on_completion,
                               .user = server};
    if (!endpoint_start(&server->endpoint, &server->loop, &options, err))
        return error_wrap(err, "see serve.host, serve.port and " SERVE_KEY_VARIABLE);
    AUTO_FREE char *plan = plan_describe(&engine->plan);
    log_info("Serving %s%s on %s: %s\n%s", options.model,
             server->service.memory ? " and its memory" : "", server->device->kind,
             server->device->description, plan);
    puts(endpoint_url(server->endpoint));
    return flush_stdout(err);
}

/* Returns an exit status. */
static int serve_until_signal(Server *server, Error *err) {
    static const int ENDINGS[COUNT_OF(server->signals)] = {SIGINT, SIGTERM};
    uv_loop_init(&server->loop);
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, ENDINGS[i]);
    }
    int status = start_listening(server, err) ? STATUS_DONE : STATUS_BAD_INPUT;
    while (status == STATUS_DONE && !server->is_stopping) {
        uv_run(&server->loop, service_is_busy(&server->service) ? UV_RUN_NOWAIT : UV_RUN_ONCE);
        if (!service_step(&server->service, err)) status = STATUS_FAILED;
    }
    service_close(&server->service,
                  status == STATUS_DONE ? "the server is stopping" : err->message);
    endpoint_stop(server->endpoint);
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
    uv_run(&server->loop, UV_RUN_NOWAIT);
    uv_loop_close(&server->loop);
    return status;
}

static int command_serve(const Args *args) {
    Server server = {0};
    Error err;
    int status =
        read_target(&server.settings, &server.checkpoint, args, &err) && open_models(&server, &err)
            ? serve_until_signal(&server, &err)
            : STATUS_BAD_INPUT;
    if (server.service.memory) server.service.memory->destroy(server.service.memory);
    engine_destroy(server.service.engine);
    if (server.device) server.device->close(server.device);
    settings_free(&server.settings);
    free(server.checkpoint.path);
    free(server.checkpoint.run_dir);
    return status == STATUS_DONE ? status : command_fail(status, &err);
}

const Command COMMAND_SERVE = {
    .name = "serve",
    .arguments = "RUN|EXPORT|CONFIG|MODEL [key=value...]",
    .summary = "Answers OpenAI's chat API, with any memory that the agent has, and prints its URL.",
    .example = "runs/quickstart serve.port=8000",
    .run = command_serve,
};
