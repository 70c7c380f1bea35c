/* WebP by libwebp, of which an animation gives its first frame. */
#include "core/library.h"
#include "core/sync.h"
#include "formats/image/codec.h"

#include <webp/decode.h>
#include <webp/demux.h>

#define WEBP_SYMBOLS(X)              \
    X(WebPDemuxInternal)             \
    X(WebPDemuxDelete)               \
    X(WebPDemuxGetI)                 \
    X(WebPDemuxGetFrame)             \
    X(WebPDemuxGetChunk)             \
    X(WebPInitDecoderConfigInternal) \
    X(WebPGetFeaturesInternal)       \
    X(WebPDecode)

enum { LOSSLESS = 2 };

static struct {
    WEBP_SYMBOLS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} library;

/* The decoder comes with the demultiplexer, which links it. */
static void load_libwebp(void)
{
    const skf__library wanted = {
        "libwebpdemux.so.2", "libwebp", "libwebpdemux2", {"libwebpdemux.so.2"}, .symbols = SKF__SYMBOLS(WEBP_SYMBOLS)};
    library.ready = skf__load_library(&wanted, &library, &library.why);
}

static int32_t orientation_of(const WebPDemuxer *chunks)
{
    WebPChunkIterator exif;
    if (!library.WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        return 1;
    /* Some writers keep the marker that JPEG puts first. */
    const size_t marker = exif.chunk.size > 6 && memcmp(exif.chunk.bytes, "Exif\0", 6) == 0 ? 6 : 0;
    return skf__exif_orientation(exif.chunk.bytes + marker, exif.chunk.size - marker);
}

static bool decode_frame(skf__image_reader *reader, const WebPIterator *frame, skf__box *box)
{
    WebPDecoderConfig config;
    if (!library.WebPInitDecoderConfigInternal(&config, WEBP_DECODER_ABI_VERSION) ||
        library.WebPGetFeaturesInternal(frame->fragment.bytes, frame->fragment.size, &config.input,
                                        WEBP_DECODER_ABI_VERSION) != VP8_STATUS_OK)
        return skf__image_damaged(reader, "its frame has no valid header");
    if (reader->wants_labels && config.input.format != LOSSLESS)
        return skf__image_unsupported(reader, "lossy compression, which does not keep labels");
    uint8_t *pixels = skf__image_frame(reader, box, false);
    if (!pixels)
        return false;
    const size_t row_bytes = 3 * (size_t)box->width, bytes = row_bytes * (size_t)box->height;
    const size_t start = (size_t)frame->y_offset * row_bytes + 3 * (size_t)frame->x_offset;
    if (frame->x_offset + config.input.width > box->width || frame->y_offset + config.input.height > box->height)
        return skf__image_damaged(reader, "its frame lies outside it");
    if (config.input.width < box->width || config.input.height < box->height)
        memset(pixels, 0, bytes);
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){pixels + start, (int)row_bytes, bytes - start};
    const VP8StatusCode status = library.WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    return status == VP8_STATUS_OK ||
           (status == VP8_STATUS_OUT_OF_MEMORY ? skf__image_starved(reader)
                                               : skf__image_damaged(reader, "its pixels are corrupt"));
}

bool skf__webp_decode(skf__image_reader *reader, skf__box *box)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_libwebp);
    if (!library.ready)
        return skf__image_lacks_library(reader, library.why.text);
    WebPDemuxer *chunks =
        library.WebPDemuxInternal(&(WebPData){reader->file.data, reader->file_size}, 0, NULL, WEBP_DEMUX_ABI_VERSION);
    WebPIterator frame;
    bool ok;
    if (!chunks || !library.WebPDemuxGetFrame(chunks, 1, &frame))
        ok = skf__image_damaged(reader, "it is truncated, or its chunks are not valid");
    else if (box)
        ok = decode_frame(reader, &frame, box);
    else
        ok = skf__image_accept(reader, library.WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH),
                               library.WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT), SKF__ANY_BYTES,
                               orientation_of(chunks));
    library.WebPDemuxDelete(chunks);
    return ok;
}
