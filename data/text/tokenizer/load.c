/* A tokenizer's life: loading it from its files, saving them again, and freeing it. */
#include "core/blame.h"
#include "core/files/atomic_file.h"
#include "core/files/folders.h"
#include "core/files/text_file.h"
#include "data/text/tokenizer/parts.h"
#include "data/text/tokenizer/unicode.h"
#include "formats/hub/source.h"
#include "formats/input_file.h"

#include <sys/stat.h>

static const char *const file_names[SKF__TOKENIZER_FILES] = {"tokenizer.json", "tokenizer_config.json",
                                                             "special_tokens_map.json", "chat_template.jinja"};

/* The bytes are followed by a zero. */
static bool read_file(const char *path, skf__chars *contents)
{
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, SKF__LOADING))
        return false;
    if (file.size > INT_MAX)
        return skf__fail(SKF_ELIMIT, SKF__LOADING, "%s is past the limit of 2 GiB for a tokenizer", path);
    contents->size = (size_t)file.size;
    contents->text = skf__calloc(contents->size + 1, 1);
    return contents->text && skf__input_read(&file, 0, contents->text, contents->size);
}

typedef struct {
    skf_tokenizer *tokenizer;
    const char *path;
} loading;

static bool read_member(skf__json_reader *reader, const char *key, void *state)
{
    const loading *l = state;
    json_t *settings = l->tokenizer->settings;
    if (json_object_get(settings, key))
        return skf__fail(SKF_EFORMAT, SKF__LOADING, "%s has \"%.60s\" twice", l->path, key);
    if (strcmp(key, "model") != 0)
        return skf__keep_member(reader, key, settings);
    json_t *model = skf__new_object();
    return model && skf__set_member(settings, key, model) &&
           skf__read_model(reader, &(skf__model_reading){&l->tokenizer->model, .settings = {model, l->path, "model"}});
}

static bool parse(skf_tokenizer *tokenizer, const char *path)
{
    const skf__chars *file = &tokenizer->files[SKF__TOKENIZER_JSON];
    const char *start = skf__after_byte_order_mark(file->text);
    const size_t size = file->size - (size_t)(start - file->text);
    if (start[strspn(start, " \t\r\n")] != '{') {
        SKF__INPUT skf__input_file again;
        return skf__input_open(&again, path, SKF__LOADING) && skf__input_refuse(&again, "a tokenizer.json");
    }
    skf__chars copy = {0}; /* which the reader decodes strings over */
    tokenizer->settings = skf__new_object();
    bool ok = tokenizer->settings && skf__put(&copy, (skf__span){start, size});
    skf__json_reader reader = {copy.text, size, 0, path, "invalid JSON", SKF__LOADING};
    ok = ok && skf__json_members(&reader, read_member, &(loading){tokenizer, path}) && skf__json_end(&reader);
    skf__free(copy.text);
    return ok && (json_object_get(tokenizer->settings, "model") ||
                  skf__fail(SKF_EFORMAT, SKF__LOADING, "%s is not a tokenizer.json: it has no \"model\"", path));
}

static bool list_spellings(skf_tokenizer *tokenizer, const char *path)
{
    const skf__vocabulary *vocabulary = &tokenizer->model.vocabulary;
    const skf__added_tokens *added = &tokenizer->added;
    tokenizer->size = tokenizer->model.id_count;
    for (size_t i = 0; i < added->count; i++)
        if ((size_t)added->tokens[i].id >= tokenizer->size)
            tokenizer->size = (size_t)added->tokens[i].id + 1;
    skf__spelling *spellings = tokenizer->spellings = skf__calloc(tokenizer->size, sizeof *spellings);
    if (!spellings)
        return false;
    for (size_t i = 0; i < vocabulary->count; i++) {
        const skf__token *token = &vocabulary->tokens[i];
        if (spellings[token->id].text)
            return skf__fail(SKF_EFORMAT, SKF__LOADING, "%s gives the id %d to two tokens", path, token->id);
        spellings[token->id] = (skf__spelling){skf__token_text(vocabulary, token).text, token->size, false};
    }
    for (size_t i = 0; i < added->count; i++) {
        const skf__added_token *token = &added->tokens[i];
        skf__spelling *own = &spellings[token->id];
        if (own->text && !skf__same_span((skf__span){own->text, own->size}, token->content))
            return skf__fail(SKF_EFORMAT, SKF__LOADING, "%s gives the id %d to two tokens", path, token->id);
        *own = (skf__spelling){token->text.text, (uint32_t)token->text.size, token->is_special};
    }
    return true;
}

static bool read_parts(skf_tokenizer *tokenizer, const char *path)
{
    static const char *const versions[] = {"1.0", NULL};
    const skf__settings all = {tokenizer->settings, path, "top level"};
#define PART(key, name) (&(skf__settings){json_object_get(tokenizer->settings, key), path, name})
    /* As in transformers, each call chooses its own truncation and padding. */
    return skf__only_keys(
               &all, "version truncation padding added_tokens normalizer pre_tokenizer model post_processor decoder") &&
           skf__read_choice(&all, "version", versions, &(int){0}) &&
           skf__read_normalizer(PART("normalizer", "normalizer"), &tokenizer->normalizer) &&
           skf__read_pre_tokenizer(PART("pre_tokenizer", "pre-tokenizer"), tokenizer->normalizer.count > 0,
                                   &tokenizer->pre_tokenizer) &&
           skf__read_added_tokens(PART("added_tokens", "added token"), &tokenizer->model, &tokenizer->normalizer,
                                  &tokenizer->added) &&
           list_spellings(tokenizer, path) &&
           skf__read_post_processor(PART("post_processor", "post-processor"), tokenizer) &&
           skf__read_decoder(PART("decoder", "decoder"), &tokenizer->decoder);
#undef PART
}

/* Reads one of the other files, if `source` is given and has it. With `json`, it parses the file too. */
static bool read_companion(skf_tokenizer *tokenizer, const char *source, skf__tokenizer_file which, json_t **json)
{
    char path[PATH_MAX] = "";
    skf__chars *file = &tokenizer->files[which];
    if (source && !skf__source_optional_file(source, file_names[which], path, SKF__LOADING))
        return false;
    if (!*path)
        return true;
    if (!read_file(path, file))
        return false;
    if (!json)
        return true;
    const char *start = skf__after_byte_order_mark(file->text);
    *json = skf__json_parse(start, file->size - (size_t)(start - file->text), path, SKF__LOADING);
    return *json && (json_is_object(*json) || skf__fail(SKF_EFORMAT, SKF__LOADING, "%s is not a JSON object", path));
}

static bool load(skf_tokenizer *tokenizer, const char *source)
{
    char path[PATH_MAX], folder[PATH_MAX];
    const char *slash = strrchr(source, '/'), *name = slash ? slash + 1 : source, *extension = strrchr(name, '.');
    struct stat status;
    const bool is_file =
        stat(source, &status) == 0 ? !S_ISDIR(status.st_mode) : extension && strcmp(extension, ".json") == 0;
    const char *companions = source;
    if (is_file) {
        if (!skf__format_path(path, SKF__LOADING, "%s", source) ||
            !skf__format_path(folder, SKF__LOADING, "%.*s.", (int)(name - source), source))
            return false;
        /* The files beside one of another name may belong to another tokenizer. */
        companions = strcmp(name, file_names[SKF__TOKENIZER_JSON]) == 0 ? folder : NULL;
    } else if (!skf__source_file(source, file_names[SKF__TOKENIZER_JSON], path, SKF__LOADING)) {
        return false;
    }
    SKF__JSON json_t *config = NULL;
    SKF__JSON json_t *map = NULL;
    if (!read_file(path, &tokenizer->files[SKF__TOKENIZER_JSON]) || !parse(tokenizer, path) ||
        !read_parts(tokenizer, path) || !read_companion(tokenizer, companions, SKF__TOKENIZER_CONFIG, &config) ||
        !read_companion(tokenizer, companions, SKF__SPECIAL_TOKENS_MAP, &map) ||
        !read_companion(tokenizer, companions, SKF__CHAT_TEMPLATE, NULL))
        return false;
    skf__assign_roles(tokenizer, config, map);
    return true;
}

skf_tokenizer *skf_tokenizer_load(const char *source)
{
    SKF__BLAME(SKF__LOADING);
    if (!skf__given(source, SKF__LOADING, "the source") || !skf__unicode_start(SKF__LOADING))
        return NULL;
    skf_tokenizer *tokenizer = skf__calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return NULL;
    tokenizer->owners = 1;
    if (load(tokenizer, source))
        return tokenizer;
    skf_tokenizer_free(tokenizer);
    return NULL;
}

skf_status skf_tokenizer_save(const skf_tokenizer *tokenizer, const char *folder)
{
    const char *who = "tokenizer_save";
    SKF__BLAME(who);
    bool ok = skf__given(tokenizer, who, "the tokenizer") && skf__given(folder, who, "the folder") &&
              (*folder || skf__fail(SKF_EINVAL, who, "the folder's name is empty")) && skf_error() == SKF_OK &&
              skf__make_folders(folder, who);
    for (int i = 0; ok && i < SKF__TOKENIZER_FILES; i++) {
        char path[PATH_MAX];
        const skf__chars *file = &tokenizer->files[i];
        ok = !file->text || (skf__format_path(path, who, "%s/%s", folder, file_names[i]) &&
                             skf__write_file(path, file->text, file->size, who));
    }
    return skf__status(ok);
}

skf_tokenizer *skf__tokenizer_retain(const skf_tokenizer *tokenizer)
{
    skf_tokenizer *shared = (skf_tokenizer *)tokenizer;
    __atomic_add_fetch(&shared->owners, 1, __ATOMIC_RELAXED);
    return shared;
}

void skf_tokenizer_free(skf_tokenizer *tokenizer)
{
    if (!tokenizer || __atomic_sub_fetch(&tokenizer->owners, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    for (int i = 0; i < SKF__TOKENIZER_FILES; i++)
        skf__free(tokenizer->files[i].text);
    json_decref(tokenizer->settings);
    skf__free_added_tokens(&tokenizer->added);
    skf__free_normalizer(&tokenizer->normalizer);
    skf__free_pre_tokenizer(&tokenizer->pre_tokenizer);
    skf__free_model(&tokenizer->model);
    skf__free_decoder(&tokenizer->decoder);
    skf__free(tokenizer->prefix.items);
    skf__free(tokenizer->suffix.items);
    skf__free(tokenizer->spellings);
    skf__free(tokenizer);
}
