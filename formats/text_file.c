/* Writing a text file of any length through stdio, all or nothing. */
#include "formats/text_file.h"

#include "formats/atomic_file.h"

static ssize_t write_chunk(void *file, const char *data, size_t bytes)
{
    return skf_error() == SKF_OK && skf__atomic_write(file, data, bytes) ? (ssize_t)bytes : 0;
}

bool skf__write_text(const char *path, void (*print)(FILE *out, const void *subject), const void *subject,
                     const char *who)
{
    skf__atomic_file file;
    if (!skf__atomic_open(&file, path, who))
        return false;
    FILE *out = fopencookie(&file, "w", (cookie_io_functions_t){.write = write_chunk});
    if (out)
        print(out, subject);
    if (!out || fclose(out) != 0)
        skf__raise(SKF_ENOMEM, who, "out of host memory for writing %s", path);
    return skf__atomic_close(&file, true);
}

/* The length of the printable character at `text`, or 0 if there is none. */
static size_t character_length(const uint8_t *text)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    const size_t length = text[0] >= 0xf8 ? 0 : text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : text[0] >= 0xc0 ? 2 : 0;
    uint32_t code = text[0] & 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    return code >= least[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

void skf__print_escaped(FILE *out, const char *text)
{
    while (*text) {
        const size_t length = character_length((const uint8_t *)text);
        if (*text == '"' || *text == '\\')
            fputc('\\', out);
        fwrite(length ? text : "?", 1, length ? length : 1, out);
        text += length ? length : 1;
    }
}
