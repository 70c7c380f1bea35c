/** @file
 * Datasets of text, for language models and classifiers. */
#ifndef SKIFF_TEXT_H
#define SKIFF_TEXT_H

#include "data.h"
#include "tokenizer.h"

SKF__BEGIN_DECLS

/** How a file holds its texts. */
typedef enum {
    SKF_TEXT_AUTO,  /**< JSON if its name or its start says so, and otherwise one document */
    SKF_TEXT_WHOLE, /**< one document */
    SKF_TEXT_LINES, /**< a text in each line that is not blank */
    SKF_TEXT_JSON,  /**< an object in each line, or one array of objects */
} skf_text_format;

/** What becomes of a record with more tokens than a sample holds. One warning counts such records. */
typedef enum {
    SKF_LONG_KEEP, /**< a text goes on in further samples; a prompt and its completion, or a labelled text, is an error
                    */
    SKF_LONG_CUT,  /**< its end is left out */
    SKF_LONG_SKIP, /**< all of it is left out */
} skf_long_records;

/** Options of skf_dataset_text_with(). */
typedef struct {
    SKF__HEADER;
    int64_t max_length;        /**< the most tokens in a sample's x; 1024 */
    bool pack;                 /**< fills each sample with several records, of which the later attend to the earlier */
    bool no_eos;               /**< does not end each record with the tokenizer's SKF_TOKEN_EOS */
    bool classify;             /**< y is each record's label, and not the next token */
    skf_long_records too_long; /**< SKF_LONG_KEEP; a file that is one document is always kept whole */
    skf_text_format format;    /**< SKF_TEXT_AUTO */
    const char *text_key, *prompt_key, *completion_key, *label_key; /**< "text", "prompt", "completion", "label" */
    /** With `classify`, the classes in the order of their numbers. Without them, labels that are strings are numbered
     * in byte order. */
    const char *const *classes;
    size_t class_count; /**< of `classes` */
} skf_dataset_text_options;
/** Reads and tokenizes a file of plain text, or of JSON records with a "text", or with a "prompt" and a "completion".
 * x: i64 [N, longest], padded at the end, as the batch's `mask` shows. y: the token after each one, or SKF_IGNORE where
 * that is padding, part of a prompt, or a record's first; with `classify`, i64 [N]. A bad record is SKF_EFORMAT, and
 * one that is too long SKF_ELIMIT, with its line. The dataset does not need the file or the tokenizer afterwards. */
skf_dataset *skf_dataset_text_with(const char *path, const skf_tokenizer *tokenizer,
                                   const skf_dataset_text_options *options);
#define skf_dataset_text(...) SKF__CALL2(skf_dataset_text_with, skf_dataset_text_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
