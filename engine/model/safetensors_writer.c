#include "engine/model/safetensors_writer.h"

/* With a `block` the tensors are views on it; without, each follows the last. The header is padded
 * so that the data is aligned. */
static char *print_header(const Tensor *tensors, size_t n_tensors, const char *block,
                          const cJSON *metadata) {
    cJSON *header = cJSON_CreateObject();
    cJSON_AddItemToObject(header, "__metadata__", cJSON_Duplicate(metadata, true));
    double offsets[2] = {0, 0};
    for (const Tensor *tensor = tensors; tensor < tensors + n_tensors; tensor++) {
        offsets[0] = block ? (double)((const char *)tensor->data - block) : offsets[1];
        offsets[1] = offsets[0] + (double)tensor_bytes(tensor);
        cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
        cJSON_AddStringToObject(entry, "dtype", safetensors_dtype_name(tensor->dtype));
        cJSON_AddItemToObject(entry, "shape", safetensors_shape(tensor->n_rows, tensor->n_columns));
        cJSON_AddItemToObject(entry, "data_offsets", cJSON_CreateDoubleArray(offsets, 2));
    }
    char *printed = json_print(header, false);
    char *padded = text_format("%-*s", round_up((int)strlen(printed), sizeof(uint64_t)), printed);
    free(printed);
    cJSON_Delete(header);
    return padded;
}

/* Takes `header`. Its length and its text go in the first two pieces. */
static bool write_file(const char *path, char *header, Piece *pieces, size_t n_pieces, Error *err) {
    uint64_t n_header_bytes = strlen(header);
    pieces[0] = (Piece){&n_header_bytes, sizeof n_header_bytes};
    pieces[1] = (Piece){header, n_header_bytes};
    bool ok = file_write_pieces(path, pieces, n_pieces, err);
    pieces[0] = pieces[1] = (Piece){0};
    free(header);
    return ok;
}

bool safetensors_write(const char *path, const Tensor *tensors, size_t n_tensors,
                       const cJSON *metadata, Error *err) {
    Piece *pieces = NEW_ARRAY(Piece, 2 + n_tensors);
    for (size_t i = 0; i < n_tensors; i++)
        pieces[2 + i] = (Piece){tensors[i].data, tensor_bytes(&tensors[i])};
    char *header = print_header(tensors, n_tensors, NULL, metadata);
    bool ok = write_file(path, header, pieces, 2 + n_tensors, err);
    free(pieces);
    return ok;
}

bool safetensors_write_views(const char *path, const Tensor *tensors, size_t n_tensors, Piece block,
                             const cJSON *metadata, Error *err) {
    Piece pieces[] = {[2] = block};
    char *header = print_header(tensors, n_tensors, block.bytes, metadata);
    return write_file(path, header, pieces, COUNT_OF(pieces), err);
}

bool safetensors_write_header(const char *path, const Tensor *tensors, size_t n_tensors,
                              const cJSON *metadata, Error *err) {
    Piece pieces[2];
    char *header = print_header(tensors, n_tensors, NULL, metadata);
    return write_file(path, header, pieces, COUNT_OF(pieces), err);
}
