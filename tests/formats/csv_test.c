/* CSV tables as spreadsheets save them: the same numbers as from a clean one, or the place and the cause. */
#include "core/error.h"
#include "tests/sample_files.h"

#include <string.h>

static const char *table(const char *text)
{
    return sample_bytes("table.csv", text, strlen(text));
}

TEST(a_table_gives_the_same_numbers_however_it_was_saved)
{
    static const char *const forms[] = {
        "x,y\n1.5,-2\n1234.25,0.5\n",
        "\xef\xbb\xbfx,y\r\n1.5,-2\r\n1234.25,.5",
        "x;y\n1,5;-2\n1234,25;0,5\n",
        "x;y\n1.5;-2\n1234.25;0.5\n",
        "sep=;\nx;y\n1,5;-2\n1.234,25;5,0E-01\n",
        "x\ty\n1,5\t\342\210\2222\n1\302\240234,25\t0,5\n",
        "x|y\n+1.5|-2.\n1'234.25|5e-1\n",
        "\"x\",\"y\"\n\"1,5\",\"-2\"\n\"1234,25\",\"0,5\"\n",
        " X , Y \n 1.5 ,\xc2\xa0-2\n\"1,234.25\", 0.5\n",
        "Results, by site;\n;\nx;y\n\n1,5;-2\n;\n1234,25;0,5\n;\n\n",
        "x\nmeasured in May\n\nx,y\n1.5,-2\n,\n1234.25,0.5\n",
        "x,y,,\n1.5,-2,,\n1234.25,0.5\n",
        ",x,y\n,1.5,-2\n,1234.25,0.5\n",
    };
    for (size_t i = 0; i < SKF__COUNT(forms); i++) {
        ASSERT_VALUES(skf_csv_read(table(forms[i]), "y, x"), -2, 1.5, 0.5, 1234.25);
        const skf_tensor all = skf_csv_read(table(forms[i]), NULL);
        ASSERT_VALUES(all, 1.5, -2, 1234.25, 0.5);
        ASSERT_SHAPE(all, 2, 2);
    }
    static const char utf16[] = "\xff\xfex\0\t\0y\0\r\0\n\0"
                                "1\0\t\0"
                                "2\0";
    ASSERT_VALUES(skf_csv_read(sample_bytes("table.txt", utf16, sizeof utf16 - 1), "y"), 2);
}

TEST(columns_are_chosen_by_name_among_any_others)
{
    const char *path = table("note,\"mass, kg\",a,A,ok\n\"two\nlines, \"\"quoted\"\"\",1.5,1,2,TRUE\n,2.5,3,4,false\n");
    ASSERT_VALUES(skf_csv_read(path, "\"mass, kg\",A,OK,A"), 1.5, 2, 1, 2, 2.5, 4, 0, 4);
    ASSERT_VALUES(skf_csv_read(table("x\n1,5\n2\n"), "x"), 1.5, 2);
    ASSERT_VALUES(skf_csv_read(table("x\n1.125\n"), NULL), 1.125);
    ASSERT_SHAPE(skf_csv_read(table("x,y\n"), "y"), 0, 1);
}

TEST(a_last_row_is_left_out_if_it_is_called_a_total_and_is_one)
{
    ASSERT_VALUES(skf_csv_read(table("name;x\na;1,5\nb;2\nTotal;3,5\n"), "x"), 1.5, 2);
    ASSERT_VALUES(skf_csv_read(table("name,x\na,1\nb,2\nTotal,7\n"), "x"), 1, 2, 7);
    ASSERT_VALUES(skf_csv_read(table("name,x\na,1\nb,2\nc,3\n"), "x"), 1, 2, 3);
}

TEST(options_settle_what_the_file_does_not)
{
    ASSERT_VALUES(skf_csv_read(table("x;y\n1,125;2\n"), "x", .decimal = ','), 1.125);
    ASSERT_VALUES(skf_csv_read(table("x;y\n1,125;2\n"), "x", .decimal = '.'), 1125);
    ASSERT_VALUES(skf_csv_read(table("x;y\n1,125;0,5\n"), "x"), 1.125);
    ASSERT_VALUES(skf_csv_read(table("1,5;2\n3;4\n"), "2,1", .no_header = true), 2, 1.5, 4, 3);
    ASSERT_VALUES(skf_csv_read(table("1,2\n3,4\n"), NULL, .no_header = true), 1, 2, 3, 4);
    ASSERT_VALUES(skf_csv_read(table("a \"title\"\n2020,2021\n3,4\n"), NULL, .header_line = 2), 3, 4);
    ASSERT_VALUES(skf_csv_read(table("x:y\n1:2\n"), "y", .separator = ':'), 2);
    ASSERT_VALUES(skf_csv_read(table("x,y\n,NA\n-inf,#N/A\n"), NULL, .allow_missing = true), NAN, NAN, -INFINITY, NAN);
    ASSERT_VALUES(skf_csv_read(table("x\n1\n\"\"\n"), NULL, .allow_missing = true), 1, NAN);
    int64_t large[2];
    skf_read(skf_csv_read(table("x\n9007199254740993\n2.0\n"), "x", .dtype = SKF_I64), large, sizeof large);
    ck_assert(large[0] == 9007199254740993 && large[1] == 2);
}

TEST(a_fault_is_given_with_its_line_its_column_and_its_cause)
{
    static const struct {
        const char *text, *columns, *message;
    } faults[] = {
        {"Title\n\nx,y\n1,2\n\n3,\n", "x,y", "table.csv, line 6, column 2 (\"y\"): the cell is empty"},
        {"n,x\n\"a\nb\",1\nc,NA\n", "x", "line 4, column 2 (\"x\"): \"NA\" is a missing value"},
        {"x,y\n1,12%\n", NULL, "line 2, column 2 (\"y\"): \"12%\" is not a number"},
        {"x,y\n1,0x10\n", NULL, "\"0x10\" is not a number"},
        {"x,y\n1,1.2.2024\n", NULL, "\"1.2.2024\" is not a number"},
        {"x,y\n1,5,2\n", "y",
         "line 2, column 3: the row has 3 cells, but line 1 has 2; a cell with a comma needs quotes"},
        {"x,y,z\n1,2,3\n1,3\n", "y", "line 3, column 3: the row has 2 cells"},
        {"x;y\n1;1.234\n", "y", "line 2, column 2 (\"y\"): \"1.234\" may have a decimal mark or a mark of thousands"},
        {"x,y\n1.234,\"1,234\"\n", NULL, "\"1,234\" may have a decimal mark"},
        {"x;y\n1,5;1\n2;2.5\n", NULL, "line 3, column 2 (\"y\"): \"2.5\" has a decimal point, but \"1,5\" on line 2"},
        {"x,y\n1,2\n3,\"4\n5,6\n", "x", "line 3, column 2: a quote is not closed"},
        {"Title\nx;y\n1;2\n", "z", "line 2: the header has no column \"z\"; it has \"x\", \"y\""},
        {"x,x\n1,2\n", "x", "2 columns are called \"x\""},
        {"1,2\n3,4\n", NULL, "no row of names"},
        {"\n,,\n", NULL, "has no rows"},
        {"x\n\xe9\n", NULL, "line 2 has the byte 0xe9"},
    };
    for (size_t i = 0; i < SKF__COUNT(faults); i++) {
        skf_csv_read(table(faults[i].text), faults[i].columns);
        ASSERT_ERROR(SKF_EFORMAT, faults[i].message);
    }
    skf_csv_read(table("x\n1e39\n"), NULL);
    ASSERT_ERROR(SKF_EDTYPE, "\"1e39\" does not fit in f32");
    skf_csv_read(table("x\n1.5\n"), NULL, .dtype = SKF_I32);
    ASSERT_ERROR(SKF_EDTYPE, "\"1.5\" does not fit in i32");
}

TEST_LOOP(a_table_past_a_limit_is_refused, 2)
{
    static char text[(1 << 20) + (1 << 16)] = "x,y\n";
    memset(text + 4, index ? ',' : '1', sizeof text - 5);
    skf_csv_read(table(text), "x");
    ASSERT_ERROR(SKF_ELIMIT, index ? "limit of 1048576 columns" : "limit of 1048576 bytes");
}
