/* If nodes: which branch runs, what it reads from around it, and what is trained. */
#include "tests/onnx_import/model.h"
#include "tests/test.h"

typedef struct {
    Onnx__AttributeProto attributes[2], *list[2];
} branches;

static void set_branches(Onnx__NodeProto *node, branches *room, model *then, model *otherwise)
{
    for (size_t i = 0; i < 2; i++) {
        onnx__attribute_proto__init(room->list[i] = &room->attributes[i]);
        room->attributes[i].name = i ? "else_branch" : "then_branch";
        room->attributes[i].g = i ? &otherwise->graph : &then->graph;
    }
    node->attribute = room->list;
    node->n_attribute = 2;
}

static skf_module *import(const model *m)
{
    return skf_onnx_import(model_write(m, temp_path("model.onnx")));
}

static skf_tensor run(skf_module *net, bool first, bool second)
{
    const skf_tensor inputs[] = {skf_full(SKF_DIMS(1), first, .dtype = SKF_BOOL),
                                 skf_full(SKF_DIMS(1), second, .dtype = SKF_BOOL), skf_full(SKF_DIMS(1), 3)};
    skf_tensor y;
    skf_onnx_run(net, inputs, 3, &y, 1);
    return y;
}

TEST(nested_branches_read_outer_values_and_train_their_weights)
{
    model m, scaled, nested, shifted, passed;
    branches outer, inner;
    model_init(&m, "a b x; If a > y; Neg x > n; y");
    model_weight(&m, "w", SKF_FLOATS(2), (int64_t[]){1}, 1);
    model_init(&scaled, "; Mul n w > t; t");
    model_init(&nested, "; If b > u; u");
    model_init(&shifted, "; Add n own > t; t");
    model_weight(&shifted, "own", SKF_FLOATS(10), (int64_t[]){1}, 1);
    model_init(&passed, "; x");
    set_branches(&m.nodes[0], &outer, &scaled, &nested);
    set_branches(&nested.nodes[0], &inner, &shifted, &passed);
    skf_module *net = import(&m);
    ASSERT_VALUES(run(net, true, false), -6);
    ASSERT_VALUES(run(net, false, true), 7);
    ASSERT_VALUES(run(net, false, false), 3);
    skf_backward(skf_add(run(net, true, false), run(net, false, true)));
    ASSERT_VALUES(skf_grad(skf_module_tensor(net, "w")), -3);
    ASSERT_VALUES(skf_grad(skf_module_tensor(net, "own")), 1);
    skf_module_free(net);
}

TEST_LOOP(a_bad_branch_names_the_cause, 5)
{
    static const struct {
        const char *text, *cause;
        skf_status status;
    } cases[] = {{"; Scan x > t; t", "lacks: Scan", SKF_EUNSUPPORTED},
                 {"; Neg z > t; t", "\"z\", which nothing defines", SKF_EFORMAT},
                 {"; Neg y > t; t", "cycle", SKF_EFORMAT},
                 {"; x x", "as many outputs", SKF_EFORMAT},
                 {"i; i", "has the input \"i\"", SKF_EFORMAT}};
    model m, branch;
    branches room;
    model_init(&m, "a x; If a > y; y");
    model_init(&branch, cases[index].text);
    set_branches(&m.nodes[0], &room, &branch, &branch);
    ck_assert_ptr_null(import(&m));
    ASSERT_ERROR(cases[index].status, cases[index].cause);
}

TEST(branches_nest_only_so_deep)
{
    static model levels[18];
    static branches room[17];
    model_init(&levels[17], "; a");
    for (size_t i = 17; i-- > 0;) {
        model_init(&levels[i], i ? "; If a > y; y" : "a; If a > y; y");
        set_branches(&levels[i].nodes[0], &room[i], &levels[i + 1], &levels[17]);
    }
    ck_assert_ptr_null(import(levels));
    ASSERT_ERROR(SKF_ELIMIT, "more than 16 If nodes");
}
