/* The list of misused functions: every exported one is on it, and those that take objects also run in any order. */
#include "tests/misuse/misuse.h"

#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_FUNCTIONS = 1024 };
static struct {
    const char *function;
    void (*round)(void);
    bool in_sequences;
} covered[MOST_FUNCTIONS];
static size_t covered_count;

void cover(const char *function, const char *file, void (*round)(void), int cost)
{
    if (covered_count == MOST_FUNCTIONS)
        return;
    const bool takes_objects = strstr(file, "modules_") || strstr(file, "training_") || strstr(file, "data_");
    covered[covered_count].function = function;
    covered[covered_count].round = round;
    covered[covered_count++].in_sequences = takes_objects && cost <= 2 && !strstr(function, "_nn_");
}

static bool is_covered(const char *function)
{
    for (size_t i = 0; i < covered_count; i++)
        if (strcmp(covered[i].function, function) == 0)
            return true;
    return false;
}

/* This program holds the library's objects, in which only what is exported has default visibility. */
static bool is_exported(const ElfW(Sym) * symbol, const char *name)
{
    return symbol->st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) && symbol->st_other == STV_DEFAULT &&
           strncmp(name, "skf_", 4) == 0;
}

TEST(every_exported_function_has_its_rounds)
{
    const int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    const char *image = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    ck_assert(image != MAP_FAILED);
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff), *table = sections;
    while (table < sections + header->e_shnum && table->sh_type != SHT_SYMTAB)
        table++;
    if (table == sections + header->e_shnum)
        SKIP("the program's symbols are stripped");
    const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
    size_t exported = 0;
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
        const char *name = image + sections[table->sh_link].sh_offset + symbols[i].st_name;
        if (is_exported(&symbols[i], name)) {
            ck_assert_msg(is_covered(name), "%s is exported, but has no MISUSE in tests/misuse/", name);
            exported++;
        }
    }
    ck_assert_uint_eq(exported, covered_count);
}

static void sequence_of_calls(void)
{
    now.plain = false;
    now.reuses = now.unruly = true;
    for (int calls = 0; calls < 8;) {
        const int index = below((int64_t)covered_count);
        if (covered[index].in_sequences) {
            covered[index].round();
            calls++;
        }
    }
}

TEST_LOOP(objects_survive_any_sequence_of_calls, 4)
{
    run_rounds((const char *[]){"first", "second", "third", "fourth"}[index], sequence_of_calls, 1);
}
