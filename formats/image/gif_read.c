/* GIF by giflib, of which an animation gives its first frame. */
#include "core/library.h"
#include "core/sync.h"
#include "formats/image/codec.h"

#include <gif_lib.h>

#define GIF_SYMBOLS(X)      \
    X(DGifOpen)             \
    X(DGifCloseFile)        \
    X(DGifGetRecordType)    \
    X(DGifGetExtension)     \
    X(DGifGetExtensionNext) \
    X(DGifExtensionToGCB)   \
    X(DGifGetImageDesc)     \
    X(DGifGetLine)          \
    X(GifErrorString)

typedef struct {
    skf__image_reader *reader;
    size_t position;
    bool is_truncated;
} source;

static struct {
    GIF_SYMBOLS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

static void load_giflib(void)
{
    const skf__library wanted = {
        "libgif.so.7", "giflib", "libgif7", {"libgif.so.7"}, .symbols = SKF__SYMBOLS(GIF_SYMBOLS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

static int read_bytes(GifFileType *gif, GifByteType *data, int bytes)
{
    source *from = gif->UserData;
    if ((size_t)bytes > from->reader->file_size - from->position) {
        from->is_truncated = true;
        return 0;
    }
    memcpy(data, (const uint8_t *)from->reader->file.data + from->position, (size_t)bytes);
    from->position += (size_t)bytes;
    return bytes;
}

static bool refuse(const source *from, int error)
{
    const char *cause = from->is_truncated ? "it is truncated" : library.GifErrorString(error);
    return error == D_GIF_ERR_NOT_ENOUGH_MEM
               ? skf__image_starved(from->reader)
               : skf__image_damaged(from->reader, cause ? cause : "it has no valid frame");
}

/* `background` becomes the frame's transparent index, if it has one. */
static bool find_frame(GifFileType *gif, uint8_t *background)
{
    for (GifRecordType record; library.DGifGetRecordType(gif, &record) == GIF_OK;) {
        if (record != EXTENSION_RECORD_TYPE)
            return record == IMAGE_DESC_RECORD_TYPE && library.DGifGetImageDesc(gif) == GIF_OK &&
                   gif->Image.Width > 0 && gif->Image.Height > 0;
        int code;
        GifByteType *block;
        GraphicsControlBlock control;
        if (library.DGifGetExtension(gif, &code, &block) != GIF_OK)
            return false;
        if (code == GRAPHICS_EXT_FUNC_CODE && block &&
            library.DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
            *background = (uint8_t)skf__max(control.TransparentColor, 0);
        while (block)
            if (library.DGifGetExtensionNext(gif, &block) != GIF_OK)
                return false;
    }
    return false;
}

static bool decode_frame(const source *from, GifFileType *gif, uint8_t background, skf__box *box)
{
    static const struct {
        int first, step;
    } passes[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    skf__image_reader *reader = from->reader;
    const GifImageDesc *frame = &gif->Image;
    const ColorMapObject *colors = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    uint8_t palette[3 * 256];
    for (size_t i = 0; i < sizeof palette; i++)
        palette[i] = !colors                           ? (uint8_t)(i / 3)
                     : (int)i < 3 * colors->ColorCount ? ((const uint8_t *)colors->Colors)[i]
                                                       : 0;
    uint8_t *row = skf__image_frame(reader, box, true) ? skf__scratch_get(&reader->upright, (size_t)box->width) : NULL;
    if (!row)
        return false;
    memset(row, background, (size_t)box->width);
    for (int64_t y = 0; y < box->height; y++)
        if (y < frame->Top || y >= frame->Top + frame->Height)
            skf__image_put_indices(reader, y * box->width, row, box->width, palette);
    for (size_t pass = frame->Interlace; pass < (frame->Interlace ? SKF__COUNT(passes) : 1); pass++)
        for (int64_t y = passes[pass].first; y < frame->Height; y += passes[pass].step) {
            if (library.DGifGetLine(gif, row + frame->Left, frame->Width) != GIF_OK)
                return refuse(from, gif->Error);
            skf__image_put_indices(reader, (frame->Top + y) * box->width, row, box->width, palette);
        }
    return true;
}

bool skf__gif_decode(skf__image_reader *reader, skf__box *box)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_giflib);
    if (!library.ready)
        return skf__image_lacks_library(reader, library.why.text);
    source from = {.reader = reader};
    int error = 0;
    GifFileType *gif = library.DGifOpen(&from, read_bytes, &error);
    if (!gif)
        return refuse(&from, error);
    uint8_t background = 0;
    const GifImageDesc *frame = &gif->Image;
    bool ok;
    if (!find_frame(gif, &background))
        ok = refuse(&from, gif->Error);
    else if (box)
        ok = decode_frame(&from, gif, background, box);
    else
        ok = skf__image_accept(reader, skf__max(gif->SWidth, frame->Left + frame->Width),
                               skf__max(gif->SHeight, frame->Top + frame->Height), SKF__ANY_BYTES, 1);
    library.DGifCloseFile(gif, &error);
    return ok;
}
