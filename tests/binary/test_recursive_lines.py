from cukiln.binary.lines import origins

# As NVRTC writes it: the whole chain first, then each level's own code.
LOCS = """.entry k(
.loc 1 9 1
.loc 1 7 5, function_name $L__info_string0, inlined_at 1 9 1
.loc 1 7 5, function_name $L__info_string1, inlined_at 1 7 5
.loc 1 7 5, function_name $L__info_string2, inlined_at 1 7 5
.loc 1 6 5, function_name $L__info_string0, inlined_at 1 9 1
.loc 1 6 5, function_name $L__info_string1, inlined_at 1 7 5
"""


def test_return_to_an_outer_level_of_a_recursive_template_is_not_a_deeper_call():
    names = "".join(f"$L__info_string{at}:\n.b8 {ord(it)},0\n" for at, it in enumerate("abc"))
    *_, (_, origin) = origins(LOCS + names)
    assert [it.symbol for it in origin] == ["k", "a", "b"]
