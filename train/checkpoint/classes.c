/* The names of a model's classes in a file's metadata, and comparing them with the program's. */
#include "core/files/text_file.h"
#include "core/memory.h"
#include "core/text.h"
#include "data/dataset.h"
#include "train/checkpoint/checkpoint.h"

enum { LIST_BYTES = 1000, NAME_BYTES = 200, NAMES_BEFORE = 5 };

/* Writes a name and a newline, with %XX for each byte that could not stand there, and returns their end. */
static char *encode(char *out, const char *name)
{
    while (*name) {
        const size_t length = *name == '%' ? 0 : (size_t)skf__printable_length(name);
        if (length > 0)
            out = mempcpy(out, name, length);
        else
            out += sprintf(out, "%%%02X", (unsigned char)*name);
        name += length > 0 ? length : 1;
    }
    return stpcpy(out, "\n");
}

char *skf__classes_text(const skf__checkpoint *checkpoint)
{
    const char *const *names = checkpoint->options.classes;
    size_t count = checkpoint->options.class_count;
    if (count == 0 && checkpoint->options.loader) {
        const skf__source *source = skf_loader_dataset(checkpoint->options.loader)->source;
        names = (const char *const *)source->class_names;
        count = names ? (size_t)source->classes : 0;
    }
    size_t bytes = 1;
    for (size_t i = 0; i < count; i++)
        bytes += 3 * strlen(names[i]) + 1;
    char *text = skf__calloc(bytes, 1), *end = text;
    for (size_t i = 0; text && i < count; i++)
        end = encode(end, names[i]);
    return text;
}

/* Lists as many names as fit, from the one numbered `first`. */
static const char *list_names(const char *text, size_t first, char list[LIST_BYTES])
{
    size_t count = 0, listed = 0;
    list[0] = '\0';
    for (size_t length; *text; text += length + (text[length] != '\0'), count++) {
        length = strcspn(text, "\n");
        if (count >= first && strlen(list) + 2 * (size_t)NAME_BYTES < LIST_BYTES)
            skf__append_text(list, LIST_BYTES, "%s\"%.*s\"", listed++ ? ", " : "",
                             (int)skf__min((int64_t)length, NAME_BYTES), text);
    }
    if (listed < count)
        skf__append_text(list, LIST_BYTES, " (from class %zu of %zu)", first, count);
    return list;
}

static bool refuse(const skf__checkpoint *checkpoint, const char *saved, const char *given)
{
    size_t agreeing = 0;
    for (size_t i = 0; saved[i] == given[i]; i++)
        agreeing += saved[i] == '\n';
    const size_t first = agreeing > 2 * (size_t)NAMES_BEFORE ? agreeing - NAMES_BEFORE : 0;
    char lists[2][LIST_BYTES];
    return skf__fail(SKF_EFORMAT, checkpoint->who, "%s was saved with the classes %s, but now they are %s",
                     checkpoint->path, list_names(saved, first, lists[0]), list_names(given, first, lists[1]));
}

bool skf__check_classes(const skf__loading *loading)
{
    const char *saved = skf__safetensors_metadata(loading->file, SKF__CLASSES_KEY);
    if (!saved)
        return true;
    char *given = skf__classes_text(&loading->checkpoint);
    const bool ok = given && (!*given || strcmp(saved, given) == 0 || refuse(&loading->checkpoint, saved, given));
    skf__free(given);
    return ok;
}
