#include "envs/alfworld/location_priors.h"

#include "engine/base/text.h"

/* Large surfaces, then small ones, and last what comes in numbers and must be opened. */
static const char USUAL[] =
    "countertop diningtable coffeetable desk dresser sidetable bed sofa toilet tvstand armchair "
    "cart ottoman sinkbasin bathtubbasin garbagecan fridge microwave shelf coffeemachine "
    "stoveburner safe drawer cabinet";

static const struct {
    const char *things, *places;
} LOCATION_PRIORS[] = {
    {"apple egg lettuce potato tomato", "countertop diningtable fridge"},
    {"bowl cup plate", "countertop diningtable desk coffeetable sinkbasin fridge shelf microwave"},
    {"mug", "coffeemachine countertop diningtable desk sinkbasin fridge"},
    {"kettle pan pot", "stoveburner"},
    {"dishsponge peppershaker saltshaker", "countertop diningtable toilet sinkbasin shelf cabinet"},
    {"soapbottle spraybottle candle", "countertop diningtable toilet garbagecan shelf cabinet"},
    {"cloth", "countertop bathtubbasin sinkbasin toilet shelf cabinet"},
    {"handtowel towel", "handtowelholder towelholder"},
    {"toiletpaper", "toiletpaperhanger toilet countertop garbagecan shelf cabinet"},
    {"book cellphone laptop pillow teddybear", "bed sofa"},
    {"newspaper remotecontrol", "sofa coffeetable"},
    {"statue vase", "coffeetable countertop diningtable shelf"},
    {"desklamp", "desk sidetable dresser shelf"},
};

/* The offset in a list of the word that an id is the kind of, or -1. */
static int find_word(const char *list, const char *id) {
    for (const char *word = list; *word; word += *word == ' ') {
        size_t n_bytes = strcspn(word, " ");
        if (strncmp(id, word, n_bytes) == 0 && text_equal(id + n_bytes, "type"))
            return (int)(word - list);
        word += n_bytes;
    }
    return -1;
}

int location_priors_rank(const char *thing, const char *place) {
    const int span = sizeof USUAL; /* no list is longer */
    for (size_t i = 0; i < COUNT_OF(LOCATION_PRIORS); i++) {
        int offset = find_word(LOCATION_PRIORS[i].places, place);
        if (offset >= 0 && find_word(LOCATION_PRIORS[i].things, thing) >= 0) return offset;
    }
    int offset = find_word(USUAL, place);
    return span + (offset < 0 ? span : offset);
}
