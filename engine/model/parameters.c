#include "engine/model/parameters.h"

#include <inttypes.h>

#define FINGERPRINT_KEY "base_fingerprint"

void parameters_add(Parameters *parameters, Tensor tensor, size_t offset) {
    tensor.name = alloc_string(tensor.name);
    VEC_PUSH(&parameters->list, (Parameter){tensor, offset});
}

void parameters_free(Parameters *parameters) {
    for (size_t i = 0; i < parameters->list.n; i++)
        free((char *)parameters->list.items[i].tensor.name);
    VEC_FREE(&parameters->list);
    parameters->n_values = 0;
}

bool parameters_write(const Parameters *parameters, const float *values, const char *path,
                      const cJSON *metadata, Error *err) {
    AUTO_FREE Tensor *tensors = NEW_ARRAY(Tensor, parameters->list.n);
    for (size_t i = 0; i < parameters->list.n; i++) {
        tensors[i] = parameters->list.items[i].tensor;
        tensors[i].dtype = DTYPE_F32;
        tensors[i].data = values + parameters->list.items[i].offset;
    }
    return safetensors_write(path, tensors, parameters->list.n, metadata, err);
}

static char *print_fingerprint(uint64_t fingerprint) {
    return text_format("%016" PRIx64, fingerprint);
}

void parameters_stamp_base(cJSON *metadata, uint64_t fingerprint) {
    AUTO_FREE char *printed = print_fingerprint(fingerprint);
    cJSON_AddStringToObject(metadata, FINGERPRINT_KEY, printed);
}

bool parameters_are_stamped(const Safetensors *files) {
    return safetensors_metadata(files, FINGERPRINT_KEY) != NULL;
}

bool parameters_have_base(const Safetensors *files, uint64_t fingerprint) {
    AUTO_FREE char *printed = print_fingerprint(fingerprint);
    return parameters_are_stamped(files) &&
           text_equal(safetensors_metadata(files, FINGERPRINT_KEY), printed);
}
