/* The bounded cache keeps what was used lately, and destroys each value once. */
#include "core/cache.h"
#include "tests/test.h"

enum { FULL = SKF__CACHE_ENTRIES };

static skf__cache cache;
static int destroyed[4 * FULL];

#define KEY(number) (&(skf__cache_key){.word[SKF__KEY_WORDS - 1] = (number)})

static void count_destruction(void *count)
{
    ++*(int *)count;
}

static skf__cache_entry *add(int number)
{
    return skf__cache_add(&cache, KEY(number), &destroyed[number], count_destruction);
}

TEST(a_full_cache_gives_up_its_oldest_entry_that_is_not_pinned)
{
    for (int i = 0; i < FULL; i++)
        add(i)->pinned = i == 1;
    ck_assert_ptr_eq(skf__cache_find(&cache, KEY(0))->value, &destroyed[0]);
    ck_assert_ptr_nonnull(add(FULL));
    ck_assert(destroyed[0] == 0 && destroyed[1] == 0 && destroyed[2] == 1);
    ck_assert_ptr_null(skf__cache_find(&cache, KEY(2)));
    for (int i = 0; i < FULL; i++)
        cache.entries[i].pinned = true;
    ck_assert(!add(FULL + 1) && destroyed[FULL + 1] == 1);
    skf__cache_unpin(&cache);
    ck_assert(add(FULL + 2) && destroyed[1] == 1);
}

TEST(the_latest_entries_are_found_after_many_have_come_and_gone)
{
    for (int i = 0; i < 4 * FULL; i++)
        add(i);
    for (int i = 0; i < 4 * FULL; i++) {
        const skf__cache_entry *entry = skf__cache_find(&cache, KEY(i));
        ck_assert(i < 3 * FULL ? !entry : entry && entry->value == &destroyed[i]);
    }
    skf__cache_destroy(&cache);
    for (int i = 0; i < 4 * FULL; i++)
        ck_assert_int_eq(destroyed[i], 1);
}
