#include "skillbank/fork/lessons.h"

#include <ctype.h>

/* Words */

static bool is_in_word(char byte) {
    return !isascii((unsigned char)byte) || isalnum((unsigned char)byte);
}

/* In lower case. With `commas`, each of those is a word too. */
static void add_words(Strings *words, const char *text, bool commas) {
    AUTO_FREE char *folded = text_fold(text, strlen(text));
    for (const char *at = folded; *at;) {
        size_t n = commas && *at == ',';
        while (*at != ',' && is_in_word(at[n])) n++;
        if (n) VEC_PUSH(words, text_format("%.*s", (int)n, at));
        at += MAX(n, 1);
    }
}

static StringMap word_set(const char *text) {
    AUTO(strings_free) Strings words = {0};
    add_words(&words, text, false);
    return string_map_of(&words);
}

static bool has_word(const StringMap *set, const char *word) {
    return string_map_get(set, word, strlen(word)) >= 0;
}

/* A new string: the words of `text` that are in `other`, or those that are not. */
static char *filter_words(const char *text, const char *other, bool are_in_other) {
    AUTO(string_map_free) StringMap others = word_set(other);
    AUTO(strings_free) Strings words = {0};
    add_words(&words, text, false);
    Text kept = {0};
    for (size_t w = 0; w < words.n; w++)
        if (has_word(&others, words.items[w]) == are_in_other)
            text_addf(&kept, "%s%s", kept.n ? " " : "", words.items[w]);
    return text_take(&kept);
}

/* Choosing what to reflect on */

static const Episode *find_success(const Group *group) {
    for (size_t e = 0; e < group_count_played(group); e++) {
        const Episode *episode = group_played(group, e);
        if (episode->fork.parent && !episode->fork.won) continue;
        if (episode_outcome(episode, group) >= 1) return episode;
    }
    return NULL;
}

/* The rollout that a twin descends from, or else the first of those that came furthest. */
static const Episode *find_failure(const Group *group, const Episode *success) {
    while (success && success->fork.parent) {
        success = success->fork.parent;
        if (!success->fork.parent && episode_outcome(success, group) < 1) return success;
    }
    const Episode *best = NULL;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++)
        if (episode_counts(episode) && episode->turns.n && episode_outcome(episode, group) < 1 &&
            (!best || episode->reward > best->reward))
            best = episode;
    return best;
}

static void add_actions(Text *text, const Episode *episode) {
    for (size_t t = 0; t < episode->turns.n; t++)
        text_addf(text, " %s", episode->turns.items[t].action);
}

/* A new string: the words that tell the win's last action from the failure's, but for its verb and
 * the words of the rules. A failure that ran out of turns gave no answer to compare, so the task's
 * words go too, and the short ones that it used, such as "to" and "1". */
static char *find_answer(EpisodePair pair, const char *instructions) {
    enum { SHORT_WORD_BYTES = 2 };
    const Episode *failure = pair.failure;
    AUTO_FREE Text known = {0};
    text_addf(&known, "%s %s", instructions,
              failure->out_of_turns ? failure->task : VEC_LAST(&failure->turns).action);
    AUTO(strings_free) Strings used = {0};
    for (size_t t = 0; failure->out_of_turns && t < failure->turns.n; t++)
        add_words(&used, failure->turns.items[t].action, false);
    for (size_t w = 0; w < used.n; w++)
        if (strlen(used.items[w]) <= SHORT_WORD_BYTES) text_addf(&known, " %s", used.items[w]);
    const char *action = VEC_LAST(&pair.success->turns).action, *rest = strchr(action, ' ');
    return filter_words(rest ? rest : action, known.items, false);
}

/* The "novelty" is the words of the win's actions that come from neither the task nor the failure's
 * actions. */
static void describe_win(cJSON *item, EpisodePair pair, const char *instructions) {
    AUTO_FREE Text known = {0};
    AUTO_FREE Text actions = {0};
    text_add(&known, pair.failure->task);
    add_actions(&known, pair.failure);
    add_actions(&actions, pair.success);
    AUTO_FREE char *novelty = filter_words(actions.items, known.items, false);
    AUTO_FREE char *answer = find_answer(pair, instructions);
    cJSON_AddStringToObject(item, "novelty", novelty);
    cJSON_AddStringToObject(item, "answer", answer);
}

EpisodePair lessons_choose(cJSON *item, const Group *group, const char *instructions,
                           double threshold) {
    double sum = 0, count = 0;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++)
        if (episode_counts(episode)) sum += episode_outcome(episode, group), count++;
    if (sum >= threshold * count) return (EpisodePair){0};
    EpisodePair pair = {.success = find_success(group), .cuts_loops = true};
    pair.failure = find_failure(group, pair.success);
    if (!pair.failure) return pair;
    cJSON_AddStringToObject(item, "task", pair.failure->task);
    if (pair.success) describe_win(item, pair, episode_instructions(pair.failure, instructions));
    return pair;
}

/* Repeats */

typedef enum { DIFFERENT, SAME_WORDS, SAME_PATTERN } Likeness;

/* The start of the first clause that names something of the task. What comes before is a search,
 * which differs from one visit to the next. */
static size_t skip_search(const Strings *words, const StringMap *task) {
    size_t clause = 0;
    for (size_t w = 0; w < words->n; w++) {
        if (has_word(task, words->items[w])) return clause;
        if (text_equal(words->items[w], ",")) clause = w + 1;
    }
    return 0;
}

/* Two principles have the same pattern if they differ only where the new one names something of its
 * task: "take egg, heat egg" and "take pan, heat pan". The first word of a clause is its verb, or
 * all of a bare answer, and must be equal. */
static Likeness compare_principles(const Strings *words, const StringMap *task,
                                   const char *stored) {
    AUTO(strings_free) Strings others = {0};
    add_words(&others, stored, true);
    size_t first = skip_search(words, task), n = words->n - first;
    if (words->n == 0 || others.n == 0 || n > others.n ||
        (n < others.n && !text_equal(others.items[others.n - n - 1], ",")))
        return DIFFERENT;
    Likeness likeness = SAME_WORDS;
    for (size_t w = 0; w < n; w++) {
        const char *word = words->items[first + w], *other = others.items[others.n - n + w];
        if (text_equal(word, other)) continue;
        bool is_verb = w == 0 || text_equal(words->items[first + w - 1], ",");
        if (is_verb || !has_word(task, word) || text_equal(other, ",")) return DIFFERENT;
        likeness = SAME_PATTERN;
    }
    return likeness;
}

/* Whether the lesson repeats the skill at `index`. A pattern that two tasks have shown becomes a
 * skill for all, under the words that their keys have in common. The same words on another task
 * show nothing of the kind, as with two answers of "yes". */
static bool merge(SkillPool *pool, size_t index, const Skill *lesson, Likeness likeness,
                  const char *key) {
    const Skill *skill = &pool->skills.items[index];
    if (likeness == DIFFERENT) return false;
    if (skill->only_for && text_equal(skill->only_for, lesson->origin.task_id)) return true;
    if (likeness == SAME_WORDS)
        return !skill->only_for || text_equal(skill->text.title, lesson->text.title);
    AUTO_FREE char *topic = filter_words(pool_key_of(pool, skill), key, true);
    if (*topic) pool_share(pool, index, topic);
    return *topic;
}

/* The contrast reflector only ever quotes. A language model is asked to speak of kinds of things,
 * and is believed unless it gives the answer away. */
static bool is_particular(const Skill *skill, const char *answer) {
    if (text_equal(skill->origin.reflector, REFLECTOR_NAMES[REFLECTOR_CONTRAST])) return true;
    AUTO_FREE char *shown = skill_text_line(&skill->text);
    AUTO_FREE char *given_away = filter_words(shown, answer, true);
    return *given_away;
}

bool lessons_add(Bank *bank, PoolKind kind, Skill skill, const char *key, const cJSON *item) {
    SkillPool *pool = &bank->pools[kind];
    AUTO(string_map_free) StringMap task = word_set(json_string(item, "task", ""));
    AUTO(strings_free) Strings words = {0};
    add_words(&words, skill.text.principle, true);
    /* "answer paris" and "answer lyon" are no pattern, since the failure fits it too. */
    AUTO_FREE char *telling =
        filter_words(skill.text.principle, json_string(item, "novelty", ""), true);
    for (size_t i = 0; i < pool->skills.n; i++) {
        Likeness likeness = compare_principles(&words, &task, pool->skills.items[i].text.principle);
        if ((likeness == SAME_PATTERN && !*telling) || !merge(pool, i, &skill, likeness, key))
            continue;
        skill_free(&skill);
        return false;
    }
    if (is_particular(&skill, json_string(item, "answer", "")))
        skill.only_for = alloc_string(skill.origin.task_id);
    return bank_add(bank, kind, skill, key);
}
