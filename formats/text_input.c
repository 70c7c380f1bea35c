/* Converts by the byte-order mark, unifies the ends of lines, and says where a file stops being text. */
#include "formats/text_input.h"

#include "core/files/text_file.h"
#include "core/memory.h"
#include "formats/input_file.h"

#include <errno.h>
#include <iconv.h>
#include <limits.h>
#include <stdio.h>

#define LFS_POINTER "version https://git-lfs"

static const char *marked_encoding(const char *bytes, size_t size)
{
    if (size >= 4 && (memcmp(bytes, "\xff\xfe\0\0", 4) == 0 || memcmp(bytes, "\0\0\xfe\xff", 4) == 0))
        return "UTF-32";
    return size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0) ? "UTF-16" : NULL;
}

static size_t line_at(const char *text, const char *place)
{
    size_t line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

/* Returns a new string, and replaces `size` with its length. */
static char *to_utf8(const skf__input_file *file, const char *encoding, char *bytes, size_t *size)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        skf__raise(errno == ENOMEM ? SKF_ENOMEM : SKF_EUNSUPPORTED, file->who,
                   "%s is %s, which this system cannot convert; save it as UTF-8", file->path, encoding);
        return NULL;
    }
    size_t room = *size / 2 * 3;
    char *text = skf__malloc(room + 1), *end = text;
    if (text && iconv(converter, &bytes, size, &end, &room) == (size_t)-1) {
        skf__raise(SKF_EFORMAT, file->who, "%s starts as %s, but line %zu is not", file->path, encoding,
                   line_at(text, end));
        skf__free(text);
        text = NULL;
    }
    iconv_close(converter);
    if (text) {
        *end = '\0';
        *size = (size_t)(end - text);
    }
    return text;
}

static bool refuse(const skf__input_file *file, size_t line, unsigned char byte)
{
    char expected[192];
    if (byte == 0)
        snprintf(expected, sizeof expected,
                 "UTF-8 text (line %zu has a zero byte, as binary files and UTF-16 without a byte-order mark do)",
                 line);
    else
        snprintf(expected, sizeof expected, "UTF-8 text (line %zu has the byte 0x%02x; save text as UTF-8)", line,
                 byte);
    return skf__input_refuse(file, expected);
}

static bool tidy(const skf__input_file *file, char *text, size_t *size)
{
    const char *from = skf__after_byte_order_mark(text), *end = text + *size;
    char *to = text;
    while (from < end) {
        if (*from == '\r') {
            from += 1 + (from[1] == '\n');
            *to++ = '\n';
            continue;
        }
        int length = *from == '\0' ? 0 : (unsigned char)*from < 0x80 ? 1 : skf__utf8_length(from);
        if (length == 0)
            return refuse(file, line_at(text, to), (unsigned char)*from);
        while (length-- > 0)
            *to++ = *from++;
    }
    *to = '\0';
    *size = (size_t)(to - text);
    return true;
}

char *skf__read_text(const char *path, size_t *bytes, const char *who)
{
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who) ||
        !(file.size < INT_MAX || skf__fail(SKF_ELIMIT, who, "%s is past the limit of 2 GiB for text", path)))
        return NULL;
    *bytes = (size_t)file.size;
    char *text = skf__malloc(*bytes + 1);
    if (!text || !skf__input_read(&file, 0, text, *bytes)) {
        skf__free(text);
        return NULL;
    }
    text[*bytes] = '\0';
    /* It is text, but not the text that was meant. */
    if (strncmp(text, LFS_POINTER, strlen(LFS_POINTER)) == 0) {
        skf__free(text);
        skf__input_refuse(&file, "the text itself");
        return NULL;
    }
    const char *encoding = marked_encoding(text, *bytes);
    if (encoding) {
        char *converted = to_utf8(&file, encoding, text, bytes);
        skf__free(text);
        text = converted;
    }
    if (text && tidy(&file, text, bytes))
        return text;
    skf__free(text);
    return NULL;
}
