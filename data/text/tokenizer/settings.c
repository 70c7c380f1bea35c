/* Typed access to the parts of a tokenizer.json. */
#include "data/text/tokenizer/settings.h"

#include "core/text.h"

static const char *type_of(const skf__settings *settings)
{
    return json_string_value(json_object_get(settings->json, "type"));
}

void skf__raise_about(const skf__settings *settings, skf_status status, const char *format, ...)
{
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    skf__format_text(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *type = type_of(settings);
    skf__raise(status, SKF__LOADING, "%s: its %s%s%.60s %s", settings->path, settings->part, type ? " " : "",
               type ? type : "", text);
}

static bool lack_memory(void)
{
    return skf__fail(SKF_ENOMEM, SKF__LOADING, "out of host memory for a tokenizer's settings");
}

bool skf__set_member(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new_nocheck(object, key, value) == 0 || lack_memory();
}

bool skf__keep_member(skf__json_reader *reader, const char *key, json_t *object)
{
    json_t *value = skf__json_value(reader, SIZE_MAX);
    return value && skf__set_member(object, key, value);
}

json_t *skf__new_object(void)
{
    json_t *object = json_object();
    return object || lack_memory() ? object : NULL;
}

bool skf__is_set(const skf__settings *settings, const char *key)
{
    const json_t *value = json_object_get(settings->json, key);
    return value && !json_is_null(value);
}

bool skf__has_type(const skf__settings *settings, const char *type)
{
    const char *own = type_of(settings);
    return own && strcmp(own, type) == 0;
}

bool skf__refuse_type(const skf__settings *settings, const char *known)
{
    return type_of(settings) ? skf__refuse(settings, SKF_EUNSUPPORTED, "is not implemented; skiff has %s", known)
                             : skf__refuse(settings, SKF_EFORMAT, "has no \"type\"");
}

static bool lists(const char *words, const char *word)
{
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (strncmp(words, word, length) == 0 && word[length] == '\0')
            return true;
    }
    return false;
}

bool skf__only_keys(const skf__settings *settings, const char *keys)
{
    if (!json_is_object(settings->json))
        return skf__refuse(settings, SKF_EFORMAT, "is not an object");
    for (void *at = json_object_iter(settings->json); at; at = json_object_iter_next(settings->json, at)) {
        const char *key = json_object_iter_key(at);
        if (strcmp(key, "type") != 0 && !lists(keys, key))
            return skf__refuse(settings, SKF_EUNSUPPORTED, "has \"%.60s\", which is not implemented", key);
    }
    return true;
}

bool skf__read_flag(const skf__settings *settings, const char *key, bool *value)
{
    const json_t *given = json_object_get(settings->json, key);
    if (json_is_boolean(given))
        *value = json_is_true(given);
    return json_is_boolean(given) || !skf__is_set(settings, key) ||
           skf__refuse(settings, SKF_EFORMAT, "needs true or false as \"%s\"", key);
}

bool skf__read_count(const skf__settings *settings, const char *key, size_t *value)
{
    const json_t *given = json_object_get(settings->json, key);
    const bool is_count = json_is_integer(given) && json_integer_value(given) >= 0;
    if (is_count)
        *value = (size_t)json_integer_value(given);
    return is_count || !skf__is_set(settings, key) ||
           skf__refuse(settings, SKF_EFORMAT, "needs a whole number as \"%s\"", key);
}

bool skf__read_span(const skf__settings *settings, const char *key, skf__span *value)
{
    const json_t *given = json_object_get(settings->json, key);
    if (json_is_string(given))
        *value = (skf__span){json_string_value(given), json_string_length(given)};
    return (value->text && (json_is_string(given) || !skf__is_set(settings, key))) ||
           skf__refuse(settings, SKF_EFORMAT, "needs a string as \"%s\"", key);
}

bool skf__read_character(const skf__settings *settings, const char *key, skf__span *value)
{
    bool whole;
    return skf__read_span(settings, key, value) &&
           ((value->size > 0 && skf__character_start(*value, &whole) == value->size) ||
            skf__refuse(settings, SKF_EFORMAT, "needs one character as \"%s\"", key));
}

bool skf__read_choice(const skf__settings *settings, const char *key, const char *const *names, int *value)
{
    skf__span name = {names[*value], 0};
    if (!skf__read_span(settings, key, &name))
        return false;
    for (*value = 0; names[*value]; ++*value)
        if (strcmp(names[*value], name.text) == 0)
            return true;
    return skf__refuse(settings, SKF_EUNSUPPORTED, "has \"%s\": \"%.60s\", which is not implemented", key, name.text);
}

static bool read_nested(const skf__settings *settings, const char *list,
                        bool (*read)(const skf__settings *step, void *user), void *user, int depth)
{
    if (!skf__has_type(settings, "Sequence"))
        return read(settings, user);
    const json_t *steps = json_object_get(settings->json, list);
    if (!json_is_array(steps))
        return skf__refuse(settings, SKF_EFORMAT, "needs an array as \"%s\"", list);
    if (depth == SKF__MOST_STEPS)
        return skf__refuse(settings, SKF_ELIMIT, "nests deeper than the limit of %d", SKF__MOST_STEPS);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!read_nested(&(skf__settings){json_array_get(steps, i), settings->path, settings->part}, list, read, user,
                         depth + 1))
            return false;
    return skf__only_keys(settings, list);
}

bool skf__read_steps(const skf__settings *settings, const char *list,
                     bool (*read)(const skf__settings *step, void *user), void *user)
{
    return !settings->json || json_is_null(settings->json) || read_nested(settings, list, read, user, 0);
}

bool skf__has_room_for_step(const skf__settings *settings, size_t count)
{
    return count < SKF__MOST_STEPS ||
           skf__refuse(settings, SKF_ELIMIT, "is past the limit of %d steps", SKF__MOST_STEPS);
}

bool skf__read_metaspace(const skf__settings *settings, skf__metaspace *metaspace)
{
    static const char *const schemes[] = {"always", "first", "never", NULL};
    int scheme = SKF__PREPEND_ALWAYS;
    bool adds_space = true;
    *metaspace = (skf__metaspace){.split = true};
    if (!skf__only_keys(settings, "replacement prepend_scheme split add_prefix_space str_rep") ||
        !skf__read_character(settings, "replacement", &metaspace->replacement) ||
        !skf__read_choice(settings, "prepend_scheme", schemes, &scheme) ||
        !skf__read_flag(settings, "add_prefix_space", &adds_space) ||
        !skf__read_flag(settings, "split", &metaspace->split))
        return false;
    metaspace->prepend = adds_space ? (skf__prepending)scheme : SKF__PREPEND_NEVER;
    return true;
}
